#include "kernels/block_sum.cuh"
#include "kernels/keypoints.h"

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

// Launch: a block a part. An image's points stay in the L1 cache.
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

// Launch: a thread an element.
template <class T>
__global__ void __launch_bounds__(kBlockSize) focal_gradient_kernel(FocalGradient k) {
  const int64_t i = item_index();
  if (i >= k.grid.elements(k.grid.types)) return;
  static_cast<T*>(k.d_logits)[i] = static_cast<T>(k.gradient(i, ReadAs<T>()(k.logits, i)));
}

// Launch: a block an image, and a thread an instance.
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

// Launch: a thread an element, first of the embeddings and then of the offsets.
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
