// What the tasks that train a model's own logits share.
#pragma once

#include "kiln/task.h"

namespace kiln::tasks {

/// Throws unless the setup's model gives logits.
void check_classifier(const TaskSetup& setup);

/// [batch, classes], from normalised images.
Tensor logits_of(const TaskSetup& setup, const Scope& scope, Tensor input);

/// The flags of the binary cross-entropy, but for the one that chooses it. They point into this object.
struct BinaryLossFlags {
  bool sums_classes = false;
  std::optional<double> positive_weight;

  std::vector<Flag> flags();
};

/// --class-weights, which points into this object.
class ClassWeights {
 public:
  Flag flag();
  /// Counts the classes of the training data, if weights were asked for.
  void count(const data::Dataset& dataset);

  /// For the loss of a sample, so with a mean of 1 over the images. Empty if none were asked for.
  std::vector<float> of_samples(const data::Classes& classes) const;
  /// For the images that have a tag, against 1 for those that lack it.
  std::vector<float> of_positives(const data::Classes& classes) const;

 private:
  bool is_balanced() const;
  std::vector<float> as_given(const data::Classes& classes) const;

  std::vector<std::string> words_;
  std::vector<int64_t> counts_;
  int64_t images_ = 0;
};

}  // namespace kiln::tasks
