// The classification task in one expression, for checks and benchmarks.
#pragma once

#include "engine/task_graphs.h"

namespace kiln {

struct Classifier {
  Model model;
  ModelOptions options;
  int image_size;
  int channels = 3;
  Normalization normalization = {};
  float bn_epsilon = 1e-5F;

  /// The metrics of `objective`, as places in a StepReport.
  static constexpr int kTop1Slot = kFirstMetricSlot;
  static constexpr int kTop5Slot = kFirstMetricSlot + 1;

  std::shared_ptr<const Task> task(float smoothing = 0) const;

  // As in task_graphs.h, but the results need nothing kept alive.
  TraceObjective objective(int batch, float smoothing) const;
  TraceOutputs logits(int batch) const;
  ParameterLayout layout() const { return layout_of(*task()); }
};

}  // namespace kiln
