#include "kernels/counting.h"
#include "kernels/last_block.cuh"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

// A thread an output. Neighbours share most of their taps, which therefore come from the cache.
template <class T>
__global__ void __launch_bounds__(kBlockSize) counting_views_kernel(CountingViews k) {
  const int64_t at = item_index();
  const int64_t pixel = at / k.y_channels;
  const int64_t view = pixel / k.width / k.height;
  if (view >= kViews * k.batch) return;
  const float value = k.value(view, static_cast<int>(pixel / k.width % k.height),
                              static_cast<int>(pixel % k.width), static_cast<int>(at % k.y_channels),
                              [&](int64_t offset) { return load<T, 1>(k.images, offset)[0]; });
  static_cast<T*>(k.y)[at] = static_cast<T>(value);
}

// A warp a pair, so its sums need shuffles only. The gradient reads the pair again, from the cache.
template <class T>
__device__ void score_pair(const CountingLoss& k, int pair, int lane) {
  const auto read = [&](int64_t offset) { return load<T, 1>(k.counts, offset)[0]; };
  PairSums sums;
  for (int feature = lane; feature < k.features; feature += kWarpSize)
    sums.add(k.gather(pair, feature, read));
  sums = {warp_sum(sums.matching), warp_sum(sums.dy_tx),   warp_sum(sums.dx_ty),
          warp_sum(sums.dx_dy),    warp_sum(sums.reduced), warp_sum(sums.tiles)};
  if (lane == 0) k.sums[pair] = sums;
  if (k.d_counts == nullptr) return;
  for (int feature = lane; feature < k.features; feature += kWarpSize) {
    k.scatter(pair, feature, k.gather(pair, feature, read), sums, [&](int64_t offset, float gradient) {
      static_cast<T*>(k.d_counts)[offset] = static_cast<T>(gradient);
    });
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockSize) counting_loss_kernel(CountingLoss k) {
  const auto pair = static_cast<int>(item_index() / kWarpSize);
  if (pair < k.pairs) score_pair<T>(k, pair, static_cast<int>(threadIdx.x) % kWarpSize);
  if (!is_last_block(k.ticket) || threadIdx.x != 0) return;
  k.finish([&](int each) {
    const PairSums& own = k.sums[each];
    return PairSums{__ldcg(&own.matching), __ldcg(&own.dy_tx),   __ldcg(&own.dx_ty),
                    __ldcg(&own.dx_dy),    __ldcg(&own.reduced), __ldcg(&own.tiles)};
  });
}

}  // namespace

void enqueue(const CountingViews& kernel, CudaStream stream) {
  const int64_t count = kViews * kernel.batch * kernel.height * kernel.width * kernel.y_channels;
  with_type(kernel.dtype,
            [&]<class T>() { launch(counting_views_kernel<T>, thread_per_item(count), stream, kernel); });
}

void enqueue(const CountingLoss& kernel, CudaStream stream) {
  with_type(kernel.dtype, [&]<class T>() {
    launch(counting_loss_kernel<T>, thread_per_item(int64_t{kernel.pairs} * kWarpSize), stream, kernel);
  });
}

}  // namespace kiln::kernels
