// What the logs show of the weights and the gradients.
#include "kernels/block_sum.cuh"
#include "kernels/histogram.h"

namespace kiln::kernels {
namespace {

// histograms: one histogram for each tensor of a flat buffer.
//
// Computes  The least and the greatest of a tensor's finite values, their sum and sum of squares in fp64, and
//           their counts in 32 equal bins over that range.
// Bytes     Per fp32 element, 8 read: once for the range, and once for the counts.
// Launch    A block of 256 threads a tensor. That leaves most of the card idle until the largest is done, but
//           once in many steps, and needs no sum across blocks. Counts are integers, so the order of the
//           atomics in shared memory changes nothing.
// Barriers  Those of block_max and block_sum, which give every thread the range, and put the zeroing of the
//           counts before the counting. One more puts the counting before the copy out.
template <class T>
__global__ void __launch_bounds__(kBlockSize) histograms_kernel(Histograms k) {
  __shared__ int32_t counts[Histogram::kBins];
  const Stretch stretch = k.stretches[blockIdx.x];
  const auto for_own_values = [&](auto visit) {
#pragma unroll 8
    for (int64_t i = threadIdx.x; i < stretch.count; i += kBlockSize) {
      const float value = load<T, 1>(k.values, stretch.offset + i)[0];
      if (Histogram::is_counted(value)) visit(value);
    }
  };
  if (threadIdx.x < Histogram::kBins) counts[threadIdx.x] = 0;

  float min = INFINITY;
  float max = -INFINITY;
  double sum = 0;
  double squares = 0;
  for_own_values([&](float value) {
    min = fminf(min, value);
    max = fmaxf(max, value);
    sum += value;
    squares += static_cast<double>(value) * value;
  });
  min = -block_max(-min);  // Its barriers also put the zeros before the counting.
  max = block_max(max);
  sum = block_sum(sum);
  squares = block_sum(squares);

  for_own_values([&](float value) { atomicAdd(&counts[Histogram::bin_of(value, min, max)], 1); });
  __syncthreads();  // Every thread has counted before any count is read.
  Histogram& result = k.histograms[blockIdx.x];
  if (threadIdx.x < Histogram::kBins) result.counts[threadIdx.x] = counts[threadIdx.x];
  if (threadIdx.x != 0) return;
  result.min = min;
  result.max = max;
  result.sum = sum;
  result.sum_of_squares = squares;
}

}  // namespace

void enqueue(const Histograms& kernel, CudaStream stream) {
  with_type(kernel.dtype,
            [&]<class T>() { launch(histograms_kernel<T>, block_per_item(kernel.tensors), stream, kernel); });
}

}  // namespace kiln::kernels
