#pragma once

#include "engine/execution.h"
#include "runtime/plan.h"
#include "train/checkpoint.h"

namespace kiln::train {

struct TrainedModelOptions {
  std::string checkpoint;
  std::string model;     ///< For a file that does not say which model it holds.
  bool use_ema = false;  ///< The EMA of the weights in place of the live ones.
  std::function<void(ModelCard&)> adjust =
      {};  ///< Overrides what the file says, before the weights are fitted.
};

/// A classifier's weights and its card, for evaluation and prediction.
struct TrainedModel {
  explicit TrainedModel(const TrainedModelOptions& options);

  /// A plan that holds these weights on the device. `trace_at` is given `batch`, and smaller sizes to find
  /// one that fits if that does not.
  std::unique_ptr<Plan> plan(const std::function<TraceOutputs(int batch)>& trace_at, int batch,
                             const Execution& execution) const;

  ModelCard card;
  std::vector<float> weights;
};

}  // namespace kiln::train
