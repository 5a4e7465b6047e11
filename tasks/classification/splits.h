// timm's augmentation splits: each image is seen clean and augmented, and the loss may ask that the answers
// agree (Hendrycks et al. 2020).
#pragma once

#include "kiln/task.h"

namespace kiln::tasks {

/// The flags point into this object.
class AugmentationSplits {
 public:
  std::vector<Flag> flags();
  /// Throws if the flags contradict each other.
  void check() const;
  bool enabled() const { return count_ > 1; }

  /// The views after the first, which is the sample's pixels.
  std::vector<data::Field> fields(data::ImageShape shape) const;
  void prepare(data::Original& original, const data::Sample& sample) const;

  /// The logits of each of the normalised `views`.
  std::vector<Tensor> logits(const TaskSetup& setup, const Scope& scope,
                             const std::vector<Tensor>& views) const;
  /// Its counts are of the clean view.
  ClassScores scores(const std::vector<Tensor>& logits, Tensor labels, const ClassLoss& loss) const;

 private:
  int count_ = 0;
  bool asks_for_agreement_ = false;
  bool splits_batch_norm_ = false;
  bool spares_clean_view_ = false;
};

}  // namespace kiln::tasks
