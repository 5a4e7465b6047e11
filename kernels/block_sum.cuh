#pragma once

#include "kernels/last_block.cuh"
#include "kernels/vector.cuh"

namespace kiln::kernels {

/// The sum over a block of kBlockSize threads, in a fixed order. Every thread calls it and gets the result.
template <class T>
__device__ T block_sum(T value) {
  constexpr int kWarps = kBlockSize / kWarpSize;
  __shared__ T of_warp[kWarps];
  value = warp_sum(value);
  if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  T sum = 0;
#pragma unroll
  for (const T part : of_warp) sum += part;
  __syncthreads();  // The next call writes the same slots.
  return sum;
}

}  // namespace kiln::kernels
