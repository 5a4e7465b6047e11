// The only syntax that a host compiler cannot read. With it kept here, g++ compiles every kernel file as
// it is, against the emulator in src/emulator.
#pragma once

#include <cuda_runtime.h>

namespace kiln::kernels {

struct LaunchShape {
  dim3 grid;
  dim3 block;
};

/// Errors are left for the caller's cudaGetLastError.
template <class... Params, class... Args>
void launch(void (*kernel)(Params...), LaunchShape shape, cudaStream_t stream, const Args&... args) {
#ifdef __CUDACC__
  kernel<<<shape.grid, shape.block, 0, stream>>>(args...);
#else
  emulator::launch(kernel, shape.grid, shape.block, stream, args...);
#endif
}

}  // namespace kiln::kernels
