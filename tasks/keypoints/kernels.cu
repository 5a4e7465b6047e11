// The keypoint losses. No dense target is stored: a thread works its cell's out from the image's points,
// which stay in the cache. Bytes are for 16-bit maps; arithmetic is fp32.
#include "kernels.h"
#include "kernels/block_sum.cuh"

namespace kiln::kernels {
namespace {

template <class T>
struct ReadAs {
  KILN_HOST_DEVICE float operator()(const void* map, int64_t element) const {
    return static_cast<float>(static_cast<const T*>(map)[element]);
  }
};

__device__ FocalSums block_sums(FocalSums sums) { return {block_sum(sums.loss), block_sum(sums.peaks)}; }

__device__ PointSums block_sums(PointSums sums) {
  return {block_sum(sums.pull), block_sum(sums.push), block_sum(sums.offset_errors), block_sum(sums.points)};
}

// focal_loss: CornerNet's loss of the heatmap.
//
// Computes  The sum of -(1 - p)^2 ln(p) at a peak and -(1 - heat)^4 p^2 ln(1 - p) elsewhere, divided by the
//           number of peaks or by 1. p = sigmoid(logit), and heat is the highest of the points' Gaussians. In
//           an ignored region only peaks count.
// Bytes     Per logit, 2 read. Each also takes a loop over the image's instances.
// Launch    A block of 256 threads for each 2,048 logits. The last block adds up the parts in a fixed order.
// Barriers  block_sum's, to add up the warps' sums. Then is_last_block's two, so that the block that ends
//           last sees every block's part.
template <class T>
__global__ void __launch_bounds__(kBlockSize) focal_loss_kernel(FocalLoss k) {
  const int64_t first = int64_t{blockIdx.x} * FocalLoss::kPartSize;
  FocalSums sums;
  for (int64_t i = first + threadIdx.x; i < first + FocalLoss::kPartSize && i < k.count(); i += kBlockSize)
    k.add(sums, i, ReadAs<T>()(k.logits, i));
  sums = block_sums(sums);
  if (threadIdx.x == 0) k.parts[blockIdx.x] = sums;
  if (!is_last_block(k.ticket)) return;

  FocalSums total;
  for (unsigned part = threadIdx.x; part < gridDim.x; part += kBlockSize) {
    total.loss += __ldcg(&k.parts[part].loss);
    total.peaks += __ldcg(&k.parts[part].peaks);
  }
  total = block_sums(total);
  if (threadIdx.x == 0) k.finish(total);
}

// focal_gradient: a launch of its own, since the divisor is known only once the loss is.
//
// Computes  d_logits = the derivative of the element's term in focal_loss * d_loss / divisor.
// Bytes     Per logit, 2 read + 2 written.
// Launch    256 threads a block, a thread an element.
template <class T>
__global__ void __launch_bounds__(kBlockSize) focal_gradient_kernel(FocalGradient k) {
  const int64_t i = item_index();
  if (i >= k.grid.elements(k.grid.types)) return;
  static_cast<T*>(k.d_logits)[i] = static_cast<T>(k.gradient(i, ReadAs<T>()(k.logits, i)));
}

// point_losses: the three losses that read the maps at the points alone, and their slopes.
//
// Computes  pull: the variance of an instance's embeddings, averaged over instances and then images.
//           push: exp(-d^2) / 2 for the gap d between two instances' means, averaged over pairs and images.
//           offset: the mean absolute error of the points' places in their cells.
// Bytes     Per target, 20 read. Per labelled one, 6 more of the maps + 16 written. Bound by latency.
// Launch    A block of 256 threads an image, a thread an instance. The last block adds up the images in a
//           fixed order.
// Barriers  block_sum's, to add up the warps' sums; the first also lets each thread see the other instances'
//           means. Then is_last_block's two, so that the block that ends last sees every block's sums.
template <class T>
__global__ void __launch_bounds__(kBlockSize) point_losses_kernel(PointLosses k) {
  const int image = static_cast<int>(blockIdx.x);
  const int thread = static_cast<int>(threadIdx.x);
  float present = 0;
  for (int n = thread; n < k.grid.instances; n += kBlockSize)
    present += k.find_mean(image, n, ReadAs<T>()) ? 1 : 0;
  present = block_sum(present);  // Its barrier also shows each thread the others' means.
  PointSums sums;
  for (int n = thread; n < k.grid.instances; n += kBlockSize) k.add(sums, image, n, present, ReadAs<T>());
  sums = block_sums(sums);
  if (thread == 0) k.images[image] = sums;
  if (!is_last_block(k.ticket)) return;

  PointSums total;
  for (int sample = thread; sample < k.grid.batch; sample += kBlockSize) {
    total.pull += __ldcg(&k.images[sample].pull);
    total.push += __ldcg(&k.images[sample].push);
    total.offset_errors += __ldcg(&k.images[sample].offset_errors);
    total.points += __ldcg(&k.images[sample].points);
  }
  total = block_sums(total);
  if (thread == 0) k.finish(total);
}

// point_gradients: spreads the slopes of point_losses over the two maps.
//
// Computes  d_embeddings = the sum of d_pull * pull + d_push * push over the slopes of the points in the
//           cell, and d_offsets = the sum of their offset slopes * d_offset / offset_divisor.
// Bytes     Per element of either map, 2 written.
// Launch    256 threads a block, a thread an element, first of the embeddings and then of the offsets. It
//           gathers, so points that share a cell need no atomics, and nothing is cleared first.
template <class T>
__global__ void __launch_bounds__(kBlockSize) point_gradients_kernel(PointGradients k) {
  const int64_t i = item_index();
  const int64_t in_offsets = i - k.grid.elements(k.grid.types);
  if (in_offsets < 0) {
    static_cast<T*>(k.d_embeddings)[i] = static_cast<T>(k.of_embedding(i));
  } else if (in_offsets < k.grid.elements(2)) {
    static_cast<T*>(k.d_offsets)[in_offsets] = static_cast<T>(k.of_offset(in_offsets));
  }
}

}  // namespace

void enqueue(const FocalLoss& kernel, CudaStream stream) {
  const LaunchShape shape = block_per_item(kernel.part_count());
  with_type(kernel.dtype, [&]<class T>() { launch(focal_loss_kernel<T>, shape, stream, kernel); });
}

void enqueue(const FocalGradient& kernel, CudaStream stream) {
  const LaunchShape shape = thread_per_item(kernel.grid.elements(kernel.grid.types));
  with_type(kernel.dtype, [&]<class T>() { launch(focal_gradient_kernel<T>, shape, stream, kernel); });
}

void enqueue(const PointLosses& kernel, CudaStream stream) {
  const LaunchShape shape = block_per_item(kernel.grid.batch);
  with_type(kernel.dtype, [&]<class T>() { launch(point_losses_kernel<T>, shape, stream, kernel); });
}

void enqueue(const PointGradients& kernel, CudaStream stream) {
  const LaunchShape shape = thread_per_item(kernel.grid.elements(kernel.grid.types + 2));
  with_type(kernel.dtype, [&]<class T>() { launch(point_gradients_kernel<T>, shape, stream, kernel); });
}

}  // namespace kiln::kernels
