// Runs a kernel on the calling thread, one block after another. One grid runs at a time in a process.
#pragma once

#include <driver_types.h>
#include <vector_types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace kiln::emulator {

struct Grid {
  dim3 blocks;
  dim3 threads;
  /// The kernel, bound to its arguments.
  std::function<void()> body;
};

/// What stopped a kernel.
struct Fault {
  cudaError_t status;
  std::string why;
};

/// Whether a device of compute capability 7.5 or later would launch this shape.
bool within_limits(dim3 blocks, dim3 threads);

/// `seed` decides the order of blocks, of a block's warps and of a warp's lanes.
std::optional<Fault> run(const Grid& grid, uint64_t seed);

/// Whether the caller is a kernel's thread, or a signal handler that has interrupted one.
bool inside_kernel();

/// Abandons the grid from inside it, and has `run` return the fault.
[[noreturn]] void trap(cudaError_t status, const std::string& why);

}  // namespace kiln::emulator
