#pragma once

#include "kernels/histogram.h"
#include "step/compiled_step.h"

namespace kiln {

struct NamedHistogram {
  std::string name;  ///< "weights/fc.bias" or "gradients/fc.bias".
  kernels::Histogram histogram;
  double factor;  ///< Takes its values to the true ones.
};

/// Histograms of each tensor that a step trains, and of its gradient, taken where they lie on the device.
class HistogramPlan {
 public:
  HistogramPlan(const CompiledStep& step, const TrainingPrograms& programs, const StepOptions& options);

  /// Queues them behind the update that was submitted last.
  void submit() { plan_->submit({}); }
  /// The oldest in flight, given the report of their update. Gradients are as the rule saw them: unscaled,
  /// averaged and clipped. A skipped step has none.
  std::vector<NamedHistogram> collect(const kernels::UpdateState& update);

 private:
  /// Of the tensors of one launch.
  struct Group {
    bool is_gradient;
    std::vector<std::string> names;
  };

  std::vector<Group> groups_;
  std::unique_ptr<Plan> plan_;
};

}  // namespace kiln
