#pragma once

#include "runtime/device.h"

namespace kiln::cpu {

/// On huge pages, if it is large and the system allows.
Buffer allocate_host(size_t bytes);

/// What the system could give without swapping.
size_t available_host_bytes();

/// The shared cache and the private ones of `threads` cores.
size_t host_cache_bytes(int threads);

/// Scratch memory that launches share. It grows while they are prepared, and never while they run.
class Workspace {
 public:
  void reserve(size_t bytes);
  std::byte* data() const { return buffer_.get(); }

 private:
  Buffer buffer_;
  size_t bytes_ = 0;
};

}  // namespace kiln::cpu
