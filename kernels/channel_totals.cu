// Launch: bound by latency, not bandwidth, so a block takes only 8 channels (one 32-byte sector of each
// partial) and spreads their row groups over 32 threads.
#include "kernels/channel_totals.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

constexpr int kChannels = 8;
constexpr int kLanes = 32;

// Rounds `value` too, so that backward finds the signs that forward did.
__device__ void store_narrow(DType dtype, void* vector, int channel, float& value) {
  if (dtype == DType::fp16) {
    value = static_cast<float>(static_cast<__half*>(vector)[channel] = static_cast<__half>(value));
  } else {
    value =
        static_cast<float>(static_cast<__nv_bfloat16*>(vector)[channel] = static_cast<__nv_bfloat16>(value));
  }
}

template <class Kernel>
__global__ void __launch_bounds__(kChannels* kLanes) totals_kernel(Kernel k, int groups) {
  __shared__ double staged[2][kLanes][kChannels];
  const int channels = k.matrix.channels;
  const int channel = static_cast<int>(blockIdx.x * kChannels + threadIdx.x);
  ChannelSums sums;
  if (channel < channels) {
#pragma unroll 8
    for (int group = static_cast<int>(threadIdx.y); group < groups; group += kLanes) {
      const float* partial = k.partials + static_cast<int64_t>(group) * 2 * channels + channel;
      sums.first += partial[0];
      sums.second += partial[channels];
    }
  }
  staged[0][threadIdx.y][threadIdx.x] = sums.first;
  staged[1][threadIdx.y][threadIdx.x] = sums.second;
  __syncthreads();  // The first row of threads reads what the others staged.

  if (threadIdx.y != 0 || channel >= channels) return;
  for (int lane = 1; lane < kLanes; ++lane) {
    sums.first += staged[0][lane][threadIdx.x];
    sums.second += staged[1][lane][threadIdx.x];
  }
  k.finish(channel, sums);
  if constexpr (requires { k.narrow_scale; }) {
    if (k.narrow_scale == nullptr) return;
    store_narrow(k.matrix.dtype, k.narrow_scale, channel, k.scale[channel]);
    store_narrow(k.matrix.dtype, k.narrow_shift, channel, k.shift[channel]);
  }
}

template <class Kernel>
void enqueue_totals(const Kernel& kernel, CudaStream stream) {
  const LaunchShape shape{dim3(ceil_div(kernel.matrix.channels, kChannels)), dim3(kChannels, kLanes)};
  launch(totals_kernel<Kernel>, shape, stream, kernel,
         kernel.partials != nullptr ? kernel.matrix.row_groups() : 0);
}

}  // namespace

void enqueue(const RawMoments& kernel, CudaStream stream) { enqueue_totals(kernel, stream); }
void enqueue(const BatchNormCoefficients& kernel, CudaStream stream) { enqueue_totals(kernel, stream); }
void enqueue(const AffineGradients& kernel, CudaStream stream) { enqueue_totals(kernel, stream); }

}  // namespace kiln::kernels
