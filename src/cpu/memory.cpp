#include "cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <limits>

#include "base/check.h"
#include "base/console.h"

namespace kiln::cpu {

Buffer allocate_host(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t alignment = bytes >= kHugePage ? kHugePage : kAlignment;
  const size_t size = align_up(std::max<size_t>(bytes, 1), alignment);
  void* memory = std::aligned_alloc(alignment, size);
  require(memory != nullptr, "cannot allocate {} of host memory",
          console::format_bytes(static_cast<double>(size)));
  if (alignment == kHugePage) ::madvise(memory, size, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [](std::byte* pointer) { std::free(pointer); }};
}

size_t available_host_bytes() {
  std::ifstream info("/proc/meminfo");
  size_t kibibytes = 0;
  for (std::string word; info >> word;) {
    if (word == "MemAvailable:" && info >> kibibytes) return kibibytes * 1024;
  }
  return std::numeric_limits<size_t>::max();
}

size_t host_cache_bytes(int threads) {
  constexpr long kLeast = 32 << 20;  // Arm and some virtual machines report no sizes.
  return std::max(::sysconf(_SC_LEVEL3_CACHE_SIZE) + threads * ::sysconf(_SC_LEVEL2_CACHE_SIZE), kLeast);
}

void Workspace::reserve(size_t bytes) {
  if (bytes <= bytes_) return;
  buffer_ = allocate_host(bytes);
  bytes_ = bytes;
}

}  // namespace kiln::cpu
