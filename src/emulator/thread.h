// What a running CUDA thread can ask of the emulator. device.h gives these their CUDA names.
#pragma once

#include <vector_types.h>

#include <cstdint>

namespace kiln::emulator {

inline constexpr int kWarpSize = 32;

struct Coordinates {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
  int lane;
};

/// Of the thread that is running.
inline Coordinates here;

/// A call in the kernel's source.
struct Site {
  const char* file;
  int line;

  static Site caller(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

/// Waits for the whole block to reach `site`. Returns the number of threads that voted yes.
int sync_block(bool vote, Site site);

/// Waits for the lanes in `mask` that have not exited.
void sync_warp(unsigned mask, Site site);

/// Waits for the lanes in `mask`, and returns the `bits` of lane `source`.
uint64_t shuffle(unsigned mask, uint64_t bits, int source, Site site);

}  // namespace kiln::emulator
