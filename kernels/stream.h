#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

/// Moves bytes and does nothing else: the most that a kernel with such traffic can hope for. Counts are of
/// 16-byte vectors of 32-bit words.
struct StreamBytes {
  static constexpr const char* kName = "stream_bytes";
  static constexpr uint32_t kMark = 0x3F800000;  ///< 1.0F.
  int64_t read_count;
  int64_t written_count;
  int64_t updated_count;
  const uint32_t*
      read;  ///< If an odd number of a thread's words are kMark and the rest 0, `*seen` becomes kMark.
  uint32_t* written;  ///< Becomes kMark.
  uint32_t* updated;  ///< Changes its sign bit.
  uint32_t* seen;
};

void run(const StreamBytes& kernel);
void enqueue(const StreamBytes& kernel, CudaStream stream);

}  // namespace kiln::kernels
