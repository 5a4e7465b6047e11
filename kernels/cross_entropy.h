// Softmax or binary cross-entropy with label smoothing and mixup targets: the loss, its gradient, top-1 and
// top-5 in one launch. Logits are `dtype`; all arithmetic is fp32.
#pragma once

#include "kernels/common.h"
#include "kiln/batch.h"

namespace kiln::kernels {

struct RowScore {
  float loss = 0;
  float top1 = 0;
  float top5 = 0;
};

/// What one pass over a row of logits yields, given the row's maximum.
struct RowSums {
  float exponentials = 0;
  float weighted_logits = 0;  ///< Of logit - maximum, weighted by the target distribution.
  float binary_loss = 0;
  float rivals = 0;  ///< Classes ranked above the true one.
};

/// A sigmoid for each class, in place of the softmax.
struct BinaryLoss {
  float scale = 0;       ///< On the sum over the classes; 0 for the softmax.
  float threshold = -1;  ///< Negative for none.
  float positive_weight = 1;

  KILN_HOST_DEVICE float target(float share) const {
    return threshold < 0 ? share : (share > threshold ? 1.0F : 0.0F);
  }

  /// -w t ln sigmoid(x) - (1 - t) ln sigmoid(-x), with no exponential that can overflow.
  KILN_HOST_DEVICE float loss(float logit, float share) const {
    const float t = target(share);
    const float tail = log1pf(expf(-fabsf(logit)));
    const float above = logit > 0 ? logit : 0;
    return scale * (positive_weight * t * (tail + (above - logit)) + (1 - t) * (tail + above));
  }

  KILN_HOST_DEVICE float derivative(float logit, float share) const {
    const float t = target(share);
    return scale * ((1 - t + positive_weight * t) / (1 + expf(-logit)) - positive_weight * t);
  }
};

struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  DType dtype;
  int batch;
  int classes;
  float smoothing;
  BinaryLoss binary;
  const void* logits;
  const ClassTarget* targets;
  const float* class_weights;  ///< May be null.
  const float* d_loss;         ///< Scalar; given together with `d_logits`.
  void* d_logits;
  RowScore* rows;    ///< Scratch, one a sample.
  unsigned* ticket;  ///< See last_block.cuh.
  float* loss;       ///< The sum over the samples, divided by `batch`.
  float* top1;       ///< Counts.
  float* top5;

  KILN_HOST_DEVICE static int true_class(const ClassTarget& target) {
    return target.weight >= 0.5F ? target.label : target.other_label;
  }

  KILN_HOST_DEVICE bool is_class(int label) const { return label >= 0 && label < classes; }

  KILN_HOST_DEVICE float probability(const ClassTarget& target, int c) const {
    const float mixed =
        (c == target.label ? target.weight : 0) + (c == target.other_label ? 1 - target.weight : 0);
    return (1 - smoothing) * mixed + smoothing / static_cast<float>(classes);
  }

  KILN_HOST_DEVICE float weight_of(const ClassTarget& target) const {
    if (class_weights == nullptr) return 1;
    const auto of = [&](int label) { return is_class(label) ? class_weights[label] : 0; };
    return target.weight * of(target.label) + (1 - target.weight) * of(target.other_label);
  }

  KILN_HOST_DEVICE void add(RowSums& sums, const ClassTarget& target, int c, float logit, float maximum,
                            float true_logit) const {
    if (binary.scale > 0) {
      sums.binary_loss += binary.loss(logit, probability(target, c));
    } else {
      sums.exponentials += expf(logit - maximum);
      sums.weighted_logits += probability(target, c) * (logit - maximum);
    }
    // Ties go to the lower index, as in an argmax.
    if (logit > true_logit || (logit == true_logit && c < true_class(target))) sums.rivals += 1;
  }

  KILN_HOST_DEVICE RowScore score(const RowSums& sums, const ClassTarget& target) const {
    if (!is_class(true_class(target))) return {NAN, 0, 0};
    const float row_loss =
        weight_of(target) *
        (binary.scale > 0 ? sums.binary_loss : logf(sums.exponentials) - sums.weighted_logits);
    if (__builtin_isnan(row_loss)) return {row_loss, 0, 0};
    return {row_loss, sums.rivals < 1 ? 1.0F : 0.0F, sums.rivals < 5 ? 1.0F : 0.0F};
  }

  KILN_HOST_DEVICE float gradient(const RowSums& sums, const ClassTarget& target, int c, float logit,
                                  float maximum) const {
    const float share = probability(target, c);
    const float slope = binary.scale > 0 ? binary.derivative(logit, share)
                                         : expf(logit - maximum) / sums.exponentials - share;
    return slope * (weight_of(target) * *d_loss / static_cast<float>(batch));
  }
};

void run(const CrossEntropy& kernel);
void enqueue(const CrossEntropy& kernel, CudaStream stream);

}  // namespace kiln::kernels
