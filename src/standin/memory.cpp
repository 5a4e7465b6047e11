#include "standin/memory.h"

#include <driver_types.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "standin/refusal.h"

namespace kiln::standin {
namespace {

constexpr size_t kAlignment = 256;               // All that cudaMalloc promises.
constexpr size_t kGuardBytes = size_t{2} << 20;  // A huge page, so that what follows can begin on one.

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

const std::byte* first_written(const std::byte* begin, const std::byte* end) {
  const std::byte* found =
      std::find_if(begin, end, [](std::byte byte) { return byte != std::byte{kPoison}; });
  return found == end ? nullptr : found;
}

}  // namespace

bool Operand::overlaps(const Operand& other) const {
  const auto mine = reinterpret_cast<uintptr_t>(data);
  const auto theirs = reinterpret_cast<uintptr_t>(other.data);
  return std::max(mine, theirs) < std::min(mine + bytes, theirs + other.bytes);
}

Memory::Access::Access(const Memory& memory) : memory_(memory) {
  memory_.protect_device_memory(PROT_READ | PROT_WRITE);
}

Memory::Access::~Access() { memory_.protect_device_memory(PROT_NONE); }

Memory::~Memory() {
  live_.merge(freed_);
  for (const auto& [end, allocation] : live_) {
    ::munmap(allocation.pages - kGuardBytes, allocation.page_bytes + 2 * kGuardBytes);
  }
}

void* Memory::allocate(size_t bytes, Place place) {
  const size_t page_bytes = round_up(bytes, ::sysconf(_SC_PAGESIZE));
  void* mapping =
      ::mmap(nullptr, page_bytes + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) decline(cudaErrorMemoryAllocation, "the host is out of address space");
  std::byte* pages = static_cast<std::byte*>(mapping) + kGuardBytes;
  if (::mprotect(pages, page_bytes, PROT_READ | PROT_WRITE) != 0) {
    decline(cudaErrorMemoryAllocation, "the host is out of memory");
  }
  ::madvise(pages, page_bytes, MADV_HUGEPAGE);  // Fewer pages to fault in now, and to protect at each Access.
  std::memset(pages, kPoison, page_bytes);
  if (place != kPinned) ::mprotect(pages, page_bytes, PROT_NONE);

  // Overruns are commoner than underruns, so the data lies against the upper guard.
  std::byte* data = pages + page_bytes - round_up(bytes, kAlignment);
  live_.emplace(pages + page_bytes + kGuardBytes, Allocation{pages, page_bytes, data, bytes, place});
  return data;
}

void Memory::free(void* data, bool pinned) {
  const Allocation* found = find(data);
  expect(found != nullptr && !found->freed && found->data == data && (found->place == kPinned) == pinned,
         cudaErrorInvalidValue, "the pointer is {}", describe(data));
  auto node = live_.extract(live_.upper_bound(data));
  Allocation& allocation = node.mapped();
  allocation.freed = true;
  ::mprotect(allocation.pages, allocation.page_bytes, PROT_NONE);
  ::madvise(allocation.pages, allocation.page_bytes, MADV_DONTNEED);
  freed_.insert(std::move(node));
}

int64_t Memory::bytes_in_use(Place place) const {
  size_t total = 0;
  for (const auto& [end, allocation] : live_) total += allocation.place == place ? allocation.bytes : 0;
  return static_cast<int64_t>(total);
}

Place Memory::place_of(const void* address) const {
  const Allocation* allocation = find(address);
  return allocation == nullptr ? kPageable : allocation->place;
}

std::string Memory::describe(const void* address) const {
  if (address == nullptr) return "null";
  const Allocation* allocation = find(address);
  if (allocation == nullptr) return fmt::format("at {}, outside device and pinned memory", address);
  const std::string what = fmt::format("a {}{}-byte {} allocation", allocation->freed ? "freed " : "",
                                       allocation->bytes, allocation->place == kPinned ? "pinned" : "device");
  const ptrdiff_t offset = static_cast<const std::byte*>(address) - allocation->data;
  const ptrdiff_t excess = offset - static_cast<ptrdiff_t>(allocation->bytes);
  if (offset < 0) return fmt::format("{} bytes before {}", -offset, what);
  if (excess >= 0) return fmt::format("{} bytes past the end of {}", excess, what);
  return fmt::format("{} bytes into {}", offset, what);
}

void Memory::check(const Operand& operand, int device) const {
  const Allocation* allocation = find(operand.data);
  const auto* begin = static_cast<const std::byte*>(operand.data);
  if (allocation == nullptr || allocation->freed || begin < allocation->data ||
      begin + operand.bytes > allocation->data + allocation->bytes) {
    refuse(cudaErrorInvalidValue, "{} ({} bytes) is out of bounds: it starts {}", operand.name, operand.bytes,
           describe(operand.data));
  }
  expect(allocation->place == kPinned || allocation->place == device, cudaErrorInvalidValue,
         "{} is on device {}, and the stream on device {}", operand.name, allocation->place, device);
}

void Memory::check_margins() const {
  for (const auto& [end, allocation] : live_) {
    const std::byte* below = std::max(allocation.pages, allocation.data - kAlignment);
    for (const std::byte* written :
         {first_written(below, allocation.data),
          first_written(allocation.data + allocation.bytes, allocation.pages + allocation.page_bytes)}) {
      if (written != nullptr) refuse(cudaErrorIllegalAddress, "illegal write {}", describe(written));
    }
  }
}

const Memory::Allocation* Memory::find(const void* address) const {
  for (const Allocations* allocations : {&live_, &freed_}) {
    const auto next = allocations->upper_bound(address);
    if (next != allocations->end() && address >= next->second.pages - kGuardBytes) return &next->second;
  }
  return nullptr;
}

void Memory::protect_device_memory(int protection) const {
  for (const auto& [end, allocation] : live_) {
    if (allocation.place != kPinned) ::mprotect(allocation.pages, allocation.page_bytes, protection);
  }
}

}  // namespace kiln::standin
