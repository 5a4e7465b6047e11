#pragma once

#include "step/step.h"
#include "step/weights.h"

namespace kiln {

/// A TrainingState on the host. Vectors follow the ParameterLayout.
struct Snapshot {
  std::vector<float> weights;
  std::vector<float> moments = {};  ///< Empty for zeros.
  std::vector<float> average = {};  ///< Empty for a copy of the weights.
  std::optional<kernels::UpdateState> update = {};
  std::string rule = {};  ///< The name of the rule that the moments belong to; empty if that is not known.
};

/// The buffers that last from one update to the next: the weights, their EMA, the rule's moments and the loss
/// scale. They do not depend on the batch, so steps compiled for several shapes can train one state.
class TrainingState {
 public:
  TrainingState(Device& device, const TrainingPrograms& programs, const StepOptions& options);

  /// These three need every batch to have been collected.
  void restore(const Snapshot& snapshot);
  Snapshot snapshot() const;
  kernels::UpdateState update_state() const;

  Weights& weights() { return weights_; }
  /// The EMA of the weights, if there is one.
  std::optional<Weights>& average() { return average_; }

  Device& device() const { return device_; }
  /// What a step over this state binds.
  const Regions& regions() const { return regions_; }

 private:
  void upload_moments(const Snapshot& snapshot);

  Device& device_;
  int64_t size_;
  UpdateOptions options_;
  Regions regions_;
  Weights weights_;
  std::optional<Weights> average_;
};

}  // namespace kiln
