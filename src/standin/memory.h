#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace kiln::standin {

/// Every byte of new memory. It reads as a NaN in each floating-point type.
inline constexpr int kPoison = 0xff;

/// Where memory lives: on the device of that number, or in one of these.
using Place = int;
inline constexpr Place kPinned = -1;
inline constexpr Place kPageable = -2;

/// Bytes that queued work will touch.
struct Operand {
  const char* name;
  const void* data;
  size_t bytes;

  bool overlaps(const Operand& other) const;
};

/// Device and pinned memory. An allocation is a mapping of its own between inaccessible guard zones, and
/// its addresses are never used again, so an overrun or a use after free faults. Device memory is
/// inaccessible too, except while the device runs.
class Memory {
 public:
  /// Opens device memory for as long as it lives.
  class Access {
   public:
    explicit Access(const Memory& memory);
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();

   private:
    const Memory& memory_;
  };

  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  void* allocate(size_t bytes, Place place);
  void free(void* data, bool pinned);
  int64_t bytes_in_use(Place place) const;

  /// Guard zones and freed allocations keep their place.
  Place place_of(const void* address) const;
  /// Such as "4 bytes past the end of a 1024-byte device allocation".
  std::string describe(const void* address) const;

  /// Refuses an operand that is not wholly inside one live allocation that `device` can reach.
  void check(const Operand& operand, int device) const;
  /// Refuses if the bytes that alignment leaves between an allocation and its guards have been written.
  /// Needs an Access.
  void check_margins() const;

 private:
  struct Allocation {
    std::byte* pages;
    size_t page_bytes;
    std::byte* data;
    size_t bytes;
    Place place;
    bool freed = false;
  };
  /// By the first address past the upper guard zone.
  using Allocations = std::map<const void*, Allocation>;

  const Allocation* find(const void* address) const;
  void protect_device_memory(int protection) const;

  Allocations live_;
  Allocations freed_;
};

}  // namespace kiln::standin
