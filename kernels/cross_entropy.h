// Softmax cross-entropy with label smoothing and mixup targets: the loss, its gradient, top-1 and top-5 in
// one launch. Logits are `dtype`; all arithmetic is fp32.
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
  float rivals = 0;           ///< Classes ranked above the true one.
};

struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  DType dtype;
  int batch;
  int classes;
  float smoothing;
  const void* logits;
  const ClassTarget* targets;
  const float* d_loss;  ///< Scalar; given together with `d_logits`.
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

  KILN_HOST_DEVICE void add(RowSums& sums, const ClassTarget& target, int c, float logit, float maximum,
                            float true_logit) const {
    sums.exponentials += expf(logit - maximum);
    sums.weighted_logits += probability(target, c) * (logit - maximum);
    // Ties go to the lower index, as in an argmax.
    if (logit > true_logit || (logit == true_logit && c < true_class(target))) sums.rivals += 1;
  }

  KILN_HOST_DEVICE static RowScore score(const RowSums& sums) {
    const float row_loss = logf(sums.exponentials) - sums.weighted_logits;
    if (__builtin_isnan(row_loss)) return {row_loss, 0, 0};
    return {row_loss, sums.rivals < 1 ? 1.0F : 0.0F, sums.rivals < 5 ? 1.0F : 0.0F};
  }

  KILN_HOST_DEVICE float gradient(const RowSums& sums, const ClassTarget& target, int c, float logit,
                                  float maximum) const {
    return (expf(logit - maximum) / sums.exponentials - probability(target, c)) *
           (*d_loss / static_cast<float>(batch));
  }
};

void run(const CrossEntropy& kernel);
void enqueue(const CrossEntropy& kernel, CudaStream stream);

}  // namespace kiln::kernels
