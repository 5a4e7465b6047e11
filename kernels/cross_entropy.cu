// The classifier's loss. Bytes are for 16-bit logits; arithmetic is fp32.
#include "kernels/cross_entropy.h"
#include "kernels/last_block.cuh"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

constexpr int kRowsPerBlock = 4;

template <class T>
__device__ RowScore score_row(const CrossEntropy& k, int row, int lane) {
  const int64_t start = static_cast<int64_t>(row) * k.classes;
  const auto logit = [&](int c) { return static_cast<float>(static_cast<const T*>(k.logits)[start + c]); };
  const ClassTarget target = k.targets[row];
  const bool labelled = target.label != kNoLabel;

  float maximum = -INFINITY;
  RowSums sums;
  if (labelled) {
    for (int c = lane; c < k.classes; c += kWarpSize) maximum = fmaxf(maximum, logit(c));
    const int true_class = CrossEntropy::true_class(target);
    maximum = k.is_class(true_class) ? warp_max(maximum) : NAN;  // Spoils the loss and the gradient.
    const float true_logit = k.is_class(true_class) ? logit(true_class) : NAN;
    for (int c = lane; c < k.classes; c += kWarpSize) k.add(sums, target, c, logit(c), maximum, true_logit);
    sums = {warp_sum(sums.exponentials), warp_sum(sums.weighted_logits), warp_sum(sums.binary_loss),
            warp_sum(sums.rivals)};
  }
  if (k.d_logits != nullptr) {
    for (int c = lane; c < k.classes; c += kWarpSize) {
      const float gradient = labelled ? k.gradient(sums, target, c, logit(c), maximum) : 0;
      static_cast<T*>(k.d_logits)[start + c] = static_cast<T>(gradient);
    }
  }
  return labelled ? k.score(sums, target) : RowScore{};
}

// cross_entropy: the loss, its gradient and the top-1 and top-5 counts in one launch.
//
// Computes  loss = -sum of p[n, c] * ln softmax(logits[n])[c] over n and c, divided by batch, and
//           d_logits = (softmax(logits) - p) * d_loss / batch. p is the sample's mix of two labels, smoothed
//           toward uniform. The row's maximum is subtracted first, so no exponential overflows. An unlabelled
//           sample adds nothing, and a true class out of range makes the loss NaN. The binary loss is instead
//           -p ln sigmoid(logit) - (1 - p) ln sigmoid(-logit) for each class. A class weight scales both
//           results.
// Bytes     Per logit, 2 read + 2 written. The row is read three times, twice from the cache.
// Launch    128 threads a block, a warp a sample, so a row's sums need shuffles only. One warp of the last
//           block adds up the samples in a fixed order.
// Barriers  is_last_block's two, so that the block that ends last sees every block's scores.
template <class T>
__global__ void __launch_bounds__(kRowsPerBlock* kWarpSize) cross_entropy_kernel(CrossEntropy k) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
  const int row = static_cast<int>(blockIdx.x) * kRowsPerBlock + warp;
  if (row < k.batch) {
    const RowScore score = score_row<T>(k, row, lane);
    if (lane == 0) k.rows[row] = score;
  }
  if (!is_last_block(k.ticket) || warp != 0) return;

  RowScore total;
  for (int sample = lane; sample < k.batch; sample += kWarpSize) {
    total.loss += __ldcg(&k.rows[sample].loss);
    total.top1 += __ldcg(&k.rows[sample].top1);
    total.top5 += __ldcg(&k.rows[sample].top5);
  }
  total = {warp_sum(total.loss), warp_sum(total.top1), warp_sum(total.top5)};
  if (lane != 0) return;
  *k.loss = total.loss / static_cast<float>(k.batch);
  *k.top1 = total.top1;
  *k.top5 = total.top5;
}

}  // namespace

void enqueue(const CrossEntropy& kernel, CudaStream stream) {
  const LaunchShape shape{dim3(ceil_div(kernel.batch, kRowsPerBlock)), dim3(kRowsPerBlock * kWarpSize)};
  with_type(kernel.dtype, [&]<class T>() { launch(cross_entropy_kernel<T>, shape, stream, kernel); });
}

}  // namespace kiln::kernels
