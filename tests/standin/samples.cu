#include "samples.h"

namespace kiln::standin::samples {
namespace {

constexpr unsigned kAllLanes = 0xffffffff;

struct alignas(16) Pack {
  float values[4];
};

__device__ __forceinline__ unsigned global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ Pack load(const float* address) { return *reinterpret_cast<const Pack*>(address); }

template <class T>
__device__ T block_sum(T value, Omit omit = Omit::nothing) {
  __shared__ T warp_sums[kThreads / 32];
#pragma unroll
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(kAllLanes, value, step);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  if (omit != Omit::barrier_before_read) __syncthreads();
  T sum = 0;
  for (const T warp_sum : warp_sums) sum += warp_sum;
  if (omit != Omit::barrier_before_reuse) __syncthreads();
  return sum;
}

}  // namespace

__global__ void add(const float* in, float amount, float* out) {
  out[global_index()] = __ldg(in + global_index()) + amount;
}

__global__ void visit(unsigned* cells) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  atomicAdd(
      cells + ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, 1);
}

__global__ void sign_in(unsigned* cursor, unsigned* order) { order[atomicAdd(cursor, 1)] = global_index(); }

__global__ void __launch_bounds__(kThreads)
    sum_two_rows(const float* __restrict__ in, float* sums, Omit omit) {
  for (int row = 0; row < 2; ++row) {
    const float sum = block_sum(in[row * kThreads + threadIdx.x], omit);
    if (threadIdx.x == 0) sums[row] = sum;
  }
}

__global__ void sum_grid(const float* in, float* partials, unsigned* ticket, float* total) {
  const float partial = block_sum(in[global_index()]);
  bool last = false;
  if (threadIdx.x == 0) {
    partials[blockIdx.x] = partial;
    __threadfence();
    last = atomicInc(ticket, gridDim.x - 1) == gridDim.x - 1;
  }
  if (!__syncthreads_or(last)) return;
  const double sum = block_sum<double>(threadIdx.x < gridDim.x ? __ldcg(partials + threadIdx.x) : 0);
  if (threadIdx.x == 0) *total = static_cast<float>(sum);
}

__global__ void reverse_warp(float* values, bool sync) {
  __shared__ float staged[32];
  staged[threadIdx.x] = values[threadIdx.x];
  if (sync) __syncwarp();
  values[threadIdx.x] = staged[31 - threadIdx.x];
}

__global__ void read_shared_first(float* seen) {
  __shared__ float value;
  seen[blockIdx.x] = value;
  value = 1;
}

__global__ void shuffle_sources(int* sources, int width) {
  const int lane = static_cast<int>(threadIdx.x);
  sources[4 * lane + 0] = __shfl_sync(kAllLanes, lane, 10, width);
  sources[4 * lane + 1] = __shfl_down_sync(kAllLanes, lane, 3, width);
  sources[4 * lane + 2] = __shfl_up_sync(kAllLanes, lane, 3, width);
  sources[4 * lane + 3] = __shfl_xor_sync(kAllLanes, lane, 8, width);
}

__global__ void shuffle_halves(double* values) {
  if (threadIdx.x < 16) {
    values[threadIdx.x] = __shfl_sync(0x0000ffff, threadIdx.x + 0.5, 1);
  } else {
    values[threadIdx.x] = __shfl_down_sync(0xffff0000, threadIdx.x + 0.5, 1);
  }
}

__global__ void any_negative(const float* in, int* answers) {
  answers[global_index()] = __syncthreads_or(in[global_index()] < 0);
}

__global__ void stray_from_barrier(Stray stray) {
  if (threadIdx.x == 3) {
    if (stray == Stray::other_barrier) __syncthreads();
    return;
  }
  __syncthreads();
}

__global__ void stray_from_shuffle(Stray stray) {
  if (threadIdx.x != 3) {
    __shfl_xor_sync(kAllLanes, 1, 1);
  } else if (stray == Stray::barrier_for_shuffle) {
    __syncthreads();
  } else if (stray != Stray::exits) {
    __shfl_xor_sync(stray == Stray::other_mask ? 0xff : 0x1, 1, 1);
  }
}

__global__ void copy_packs(const float* in, float* out) {
  reinterpret_cast<Pack*>(out)[threadIdx.x] = load(in + 4 * threadIdx.x);
}

__global__ void round_trip(const float* in, float* through_half, float* through_bfloat) {
  through_half[threadIdx.x] = __half2float(__float2half(in[threadIdx.x]));
  through_bfloat[threadIdx.x] = __bfloat162float(__float2bfloat16(in[threadIdx.x]));
}

}  // namespace kiln::standin::samples
