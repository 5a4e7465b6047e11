#pragma once

#include "kernels/last_block.cuh"
#include "kernels/vector.cuh"

namespace kiln::kernels {

/// Combines one value from each thread of a block of kBlockSize, in a fixed order, given each warp's result.
/// Every thread calls it and gets the answer.
template <class T, class Combine>
__device__ T across_warps(T of_own_warp, Combine combine) {
  constexpr int kWarps = kBlockSize / kWarpSize;
  __shared__ T of_warp[kWarps];
  if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize] = of_own_warp;
  __syncthreads();  // Every thread reads every warp's slot.
  T result = of_warp[0];
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) result = combine(result, of_warp[warp]);
  __syncthreads();  // The next call writes the same slots.
  return result;
}

template <class T>
__device__ T block_sum(T value) {
  return across_warps(warp_sum(value), [](T a, T b) { return a + b; });
}

__device__ inline float block_max(float value) {
  return across_warps(warp_max(value), [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace kiln::kernels
