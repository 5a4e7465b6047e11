#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace kiln::emulator {

/// Makes `__shared__` variables start as NaNs.
///
/// A macro cannot learn the address of the variable that it qualifies, and g++ ignores section attributes
/// in templates. So `__shared__` means `thread_local`, which gathers these variables in the program's
/// thread-local segment. While this object lives, the calling thread's copy of that segment is shared
/// memory, and the program's own thread-local variables must not be used.
class SharedMemory {
 public:
  SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  /// Poisons what the grid's first block wrote. The rest of the segment belongs mostly to other kernels.
  void next_block();

 private:
  std::span<std::byte> segment_;
  std::vector<std::byte> saved_;
  std::vector<std::span<std::byte>> written_;
  bool surveyed_ = false;
};

}  // namespace kiln::emulator
