#include "emulator/shared_memory.h"

#include <link.h>

#include <algorithm>
#include <cstring>

namespace kiln::emulator {
namespace {

constexpr std::byte kPoison{0xff};
constexpr size_t kChunkBytes = 1024;

std::span<std::byte> thread_local_segment() {
  std::span<std::byte> segment;
  const auto visit = [](dl_phdr_info* object, size_t, void* result) {
    for (const auto& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (header.p_type != PT_TLS) continue;
      *static_cast<std::span<std::byte>*>(result) = {static_cast<std::byte*>(object->dlpi_tls_data),
                                                     header.p_memsz};
    }
    return 1;  // The program comes first, and its shared libraries are of no interest.
  };
  ::dl_iterate_phdr(visit, &segment);
  return segment;
}

void poison(std::span<std::byte> bytes) { std::fill_n(bytes.data(), bytes.size(), kPoison); }

bool poisoned(std::span<const std::byte> bytes) {
  return bytes[0] == kPoison && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

}  // namespace

SharedMemory::SharedMemory() : segment_(thread_local_segment()), saved_(segment_.begin(), segment_.end()) {
  poison(segment_);
}

SharedMemory::~SharedMemory() { std::copy(saved_.begin(), saved_.end(), segment_.begin()); }

void SharedMemory::next_block() {
  for (size_t start = 0; !surveyed_ && start < segment_.size(); start += kChunkBytes) {
    const auto chunk = segment_.subspan(start, std::min(kChunkBytes, segment_.size() - start));
    if (!poisoned(chunk)) written_.push_back(chunk);
  }
  surveyed_ = true;
  std::ranges::for_each(written_, poison);
}

}  // namespace kiln::emulator
