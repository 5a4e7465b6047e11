#pragma once

#include "step/stepper.h"

namespace kiln::harness {

/// An objective that declares these parameters, and takes an fp32 input for each: its gradient, or for a
/// statistic the batch's value. It leaves nothing of a training step but the buckets and the update.
TraceObjective given_gradients(std::vector<ParameterSpec> parameters);

/// Trains on that objective.
class GivenGradients {
 public:
  GivenGradients(Device& device, const std::vector<ParameterSpec>& parameters, const StepOptions& options);

  const ParameterLayout& layout() const { return programs_.layout; }
  TrainingState& state() { return state_; }

  /// `gradients` follows the layout.
  void step(std::span<const float> gradients, float lr);

 private:
  std::vector<ParameterSpec> parameters_;
  TrainingPrograms programs_;
  TrainingState state_;
  CompiledStep compiled_;
  Stepper stepper_{compiled_};
};

}  // namespace kiln::harness
