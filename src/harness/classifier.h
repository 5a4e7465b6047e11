// The classification task in one expression, for checks and benchmarks.
#pragma once

#include "step/task_graphs.h"

namespace kiln {

struct Classifier : ModelDescription {
  Classifier(Model network, ModelOptions chosen, ImageSize image_size)
      : ModelDescription{std::move(network), std::move(chosen), {.size = image_size}} {
    bn_epsilon = model.bn_epsilon;
  }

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
