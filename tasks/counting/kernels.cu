// The counting task's views and loss. Bytes are for 16-bit storage; arithmetic is fp32.
#include "kernels.h"
#include "kernels/last_block.cuh"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

// counting_views: five views of each image, at half its size.
//
// Computes  View 0: y[i, j] = the weighted mean of the image around (2i + 1/2, 2j + 1/2), by the image's own
//           method, over the taps that lie inside it. Views 1 to 4: copies of its quarters.
// Bytes     Per value of an image, 4 read (to reduce, and to copy) + 2.5 written, before padding channels.
// Launch    256 threads a block, a thread an element of y. Neighbours share most of their taps, up to 100 for
//           Lanczos, which therefore come from the cache.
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

// counting_loss: the loss, its gradient and what is logged of it, in one launch.
//
// Computes  The mean over pairs of images x and y of |d_x - t_x|^2 + |d_y - t_y|^2
//           + max(0, margin - |d_y - t_x|^2) + max(0, margin - |d_x - t_y|^2), where d is the features of an
//           image's reduction and t their sum over its quarters.
// Bytes     Per feature of a view, 2 read + 2 written. The gradient reads the pair again, from the cache.
// Launch    256 threads a block, a warp a pair, so its sums need shuffles only. One thread of the last block
//           adds up the pairs in order.
// Barriers  is_last_block's two, so that the block that ends last sees every block's sums.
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
