#pragma once

#include "data/fingerprint.h"
#include "runtime/plan.h"
#include "step/execution.h"
#include "train/evaluator.h"
#include "train/stored_model.h"

namespace kiln::train {

/// A plan of the task's outputs, which holds a copy of `weights` on the device. The features come last.
std::unique_ptr<Plan> plan_outputs(const Task& task, std::span<const float> weights, int batch,
                                   const Execution& execution, bool with_features = false);

struct TrainedModelOptions {
  std::string checkpoint;
  std::string model;  ///< For a file that does not say which model it holds.
  WhichWeights which = WhichWeights::usual;
  /// Overrides what the file says, before the task is configured and the weights are fitted.
  std::function<void(ModelDescription&, Task&, bool is_from_timm)> adjust = {};
  /// Whether the classes are only to be shown, not matched with those of data, and so take `names_to_show`.
  bool shows_classes = false;
  std::string class_file = {};
};

/// A model's weights, its description and its task, for evaluation and prediction.
struct TrainedModel {
  explicit TrainedModel(const TrainedModelOptions& options);

  std::unique_ptr<Plan> plan(int batch, const Execution& execution) const;
  /// The task's findings on each image of `source`. Every rank calls this together.
  Evaluation evaluate(const data::Source& source, data::LoaderOptions loader,
                      const Execution& execution) const;

  std::unique_ptr<Task> task;
  ModelDescription description;
  std::vector<float> weights;
  bool is_from_timm = false;
  std::optional<uint64_t> training_fingerprint;  ///< Of the images that it was trained on, if that is known.
  data::SplitFingerprint split_fingerprint;
  Settings training_settings;
};

}  // namespace kiln::train
