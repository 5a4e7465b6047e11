#include <algorithm>

#include "kernels/last_block.cuh"
#include "kernels/update.cuh"

namespace kiln::kernels {
namespace {

__global__ void __launch_bounds__(kBlockSize) check_gradients_kernel(CheckGradients k) {
  __shared__ float warp_sums[kBlockSize / kWarpSize];
  // Every block has read the scale by the time that the last one changes it.
  const float loss_scale = k.state->loss_scale;
  const int64_t step = static_cast<int64_t>(gridDim.x) * kBlockSize * kUpdateWidth;
  float sum = 0;
#pragma unroll 4
  for (int64_t offset = item_index() * kUpdateWidth; offset < k.count; offset += step) {
    const auto gradient = load<float, kUpdateWidth>(k.gradients, offset);
    const float factor = k.norm_factor(offset, loss_scale);
#pragma unroll
    for (int i = 0; i < kUpdateWidth; ++i) sum += (gradient[i] * factor) * (gradient[i] * factor);
  }

  sum = warp_sum(sum);
  if (threadIdx.x % kWarpSize == 0) warp_sums[threadIdx.x / kWarpSize] = sum;
  __syncthreads();  // Thread 0 reads every warp's sum.
  if (threadIdx.x == 0) {
    float block_sum = 0;
    for (const float part : warp_sums) block_sum += part;
    k.partials[blockIdx.x] = block_sum;
  }
  if (!is_last_block(k.ticket) || threadIdx.x >= kWarpSize) return;

  float total = 0;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += kWarpSize)
    total += __ldcg(k.partials + block);
  total = warp_sum(total);
  if (threadIdx.x == 0) k.decide(total);
}

}  // namespace

void enqueue(const CheckGradients& kernel, CudaStream stream) {
  constexpr int64_t kMinPerBlock = 4 * kBlockSize * kUpdateWidth;
  const int64_t blocks =
      std::min<int64_t>(ceil_div(kernel.count, kMinPerBlock), CheckGradients::kMaxPartials);
  launch(check_gradients_kernel, {dim3(blocks), dim3(kBlockSize)}, stream, kernel);
}

void enqueue(const Update<Sgd>& kernel, CudaStream stream) { enqueue_update(kernel, stream); }

}  // namespace kiln::kernels
