// The launches of the update that are the same for every rule. update.cuh has those that call the rule.
#include <algorithm>

#include "kernels/block_sum.cuh"
#include "kernels/update.cuh"

namespace kiln::kernels {
namespace {

// This thread's share of the elements from `begin` to `end`, which `gradients` starts with.
template <class T>
__device__ float sum_of_squares(const CheckGradients& k, const void* gradients, int64_t begin, int64_t end) {
  // Every block has read the scale by the time that the last one changes it.
  const float loss_scale = k.state->loss_scale;
  const int64_t step = static_cast<int64_t>(gridDim.x) * kBlockSize * kUpdateWidth;
  float sum = 0;
#pragma unroll 4
  for (int64_t offset = item_index() * kUpdateWidth; offset < end - begin; offset += step) {
    const auto gradient = load<T, kUpdateWidth>(gradients, offset);
    const float factor = k.norm_factor(begin + offset, loss_scale);
#pragma unroll
    for (int i = 0; i < kUpdateWidth; ++i) sum += (gradient[i] * factor) * (gradient[i] * factor);
  }
  return sum;
}

// check_gradients: decides on the device whether the step counts, so the host never waits to know.
//
// Computes  norm = sqrt(the sum of (gradient * mean_factor / loss_scale)^2) over the trainable elements. Any
//           Inf or NaN, in a statistic too, makes it not finite. CheckGradients::decide then skips the step
//           and halves the scale, or sets the factor that unscales, averages and clips.
// Bytes     Per parameter, 4 read, or 2 of a 16-bit gradient.
// Launch    256 threads a block, a block for each 4,096 elements up to 1,056 blocks, in a grid-stride loop of
//           4 elements a thread. One warp of the last block adds up the blocks in a fixed order.
// Barriers  One between the warps storing their sums and thread 0 adding them. Then is_last_block's two, so
//           that the block that ends last sees every block's sum, and changes the scale only after all have
//           read it.
__global__ void __launch_bounds__(kBlockSize) check_gradients_kernel(CheckGradients k) {
  __shared__ float warp_sums[kBlockSize / kWarpSize];
  const int64_t split = k.half_begin < k.count ? k.half_begin : k.count;
  float sum = sum_of_squares<float>(k, k.gradients, 0, split);
  sum += k.half_dtype == DType::fp16 ? sum_of_squares<__half>(k, k.half_gradients, split, k.count)
                                     : sum_of_squares<__nv_bfloat16>(k, k.half_gradients, split, k.count);

  sum = warp_sum(sum);
  if (threadIdx.x % kWarpSize == 0) warp_sums[threadIdx.x / kWarpSize] = sum;
  __syncthreads();  // Thread 0 reads every warp's sum.
  if (threadIdx.x == 0) {
    float of_block = 0;
    for (const float part : warp_sums) of_block += part;
    k.partials[blockIdx.x] = of_block;
  }
  if (!is_last_block(k.ticket) || threadIdx.x >= kWarpSize) return;

  float total = 0;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += kWarpSize)
    total += __ldcg(k.partials + block);
  total = warp_sum(total);
  if (threadIdx.x == 0) k.decide(total);
}

// total_sums: from the chunks' sums to their tensors'.
//
// Computes  sums[tensor][i] = the sum of chunk_sums[chunk][i] over its chunks. A skipped step does nothing.
// Bytes     Per chunk of 64 parameters, 4 read for each sum.
// Launch    A block of 256 threads for each sum of each tensor.
// Barriers  block_sum's, to add up the warps' sums. The whole block skips or none of it, so no thread misses
//           them.
__global__ void __launch_bounds__(kBlockSize) total_sums_kernel(TotalSums k) {
  if (k.state->skip != 0) return;
  const RuleTensor tensor = k.tensors[blockIdx.x / k.width];
  const float* column = k.chunk_sums + blockIdx.x % k.width;
  float sum = 0;
#pragma unroll 4
  for (int chunk = tensor.first_chunk() + static_cast<int>(threadIdx.x); chunk < tensor.end_chunk();
       chunk += kBlockSize)
    sum += column[chunk * k.width];
  sum = block_sum(sum);
  if (threadIdx.x == 0) k.sums[blockIdx.x] = sum;
}

// keep_state: stores what a matrix rule assigned to its state.
//
// Computes  state = value, unless the step is skipped.
// Bytes     4 read + 4 written an element.
// Launch    256 threads a block, a vector a thread.
template <int Width>
__global__ void __launch_bounds__(kBlockSize) keep_state_kernel(KeepState k) {
  const int64_t offset = item_index() * Width;
  if (offset < k.count && k.update->skip == 0) store(k.state, offset, load<float, Width>(k.value, offset));
}

}  // namespace

void enqueue(const CheckGradients& kernel, CudaStream stream) {
  constexpr int64_t kMinPerBlock = 4 * kBlockSize * kUpdateWidth;
  const int64_t blocks =
      std::min<int64_t>(ceil_div(kernel.count, kMinPerBlock), CheckGradients::kMaxPartials);
  launch(check_gradients_kernel, {dim3(blocks), dim3(kBlockSize)}, stream, kernel);
}

void enqueue(const MeasureChunks& kernel, CudaStream stream) {
  kernel.rule.code->cuda.measure(kernel, stream);
}

void enqueue(const TotalSums& kernel, CudaStream stream) {
  launch(total_sums_kernel, block_per_item(int64_t{kernel.tensor_count} * kernel.width), stream, kernel);
}

void enqueue(const AdvanceScalars& kernel, CudaStream stream) {
  kernel.rule.code->cuda.advance(kernel, stream);
}

void enqueue(const PrepareMatrices& kernel, CudaStream stream) {
  kernel.rule.code->cuda.prepare(kernel, stream);
}

void enqueue(const KeepState& kernel, CudaStream stream) {
  if (kernel.count % kUpdateWidth == 0)
    return launch(keep_state_kernel<kUpdateWidth>, thread_per_pack(kernel.count), stream, kernel);
  launch(keep_state_kernel<1>, thread_per_item(kernel.count), stream, kernel);
}

void enqueue(const Update& kernel, CudaStream stream) { kernel.rule.code->cuda.update(kernel, stream); }

}  // namespace kiln::kernels
