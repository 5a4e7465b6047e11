#pragma once

#include "step/compiled_step.h"

namespace kiln {

struct TensorFigures {
  std::string name;
  double update_ratio;   ///< The norm of its change, over its norm before.
  double gradient_norm;  ///< As the rule saw it: unscaled, averaged and clipped.
};

/// Measures each tensor that a step trains against a copy, which it takes each time. So to measure one
/// update, it runs after the one before too.
class TensorFiguresPlan {
 public:
  /// It takes the first copy.
  TensorFiguresPlan(const CompiledStep& step, const TrainingPrograms& programs, const StepOptions& options);

  /// Queues it behind the update that was submitted last.
  void submit() { plan_->submit({}); }
  /// The oldest in flight, given the report of its update. A skipped step has none.
  std::vector<TensorFigures> collect(const kernels::UpdateState& update);

 private:
  std::vector<Parameter> tensors_;
  std::unique_ptr<Plan> plan_;
};

}  // namespace kiln
