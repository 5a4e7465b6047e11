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
  std::map<std::string, std::string> other_rules = {};  ///< Of the tensors that have another, by their names.
  /// The rules' scalars and matrices. A rank's snapshot has only the matrices that it transforms.
  std::map<std::string, KeptValues> kept = {};
  std::vector<float> evaluated = {};  ///< The weights to validate and serve, if the rule has others for that.
};

/// The buffers that last from one update to the next: the weights, their EMA, the rules' state and the loss
/// scale. They do not depend on the batch, so steps compiled for several shapes can train one state.
class TrainingState {
 public:
  TrainingState(Device& device, const TrainingPrograms& programs, const StepOptions& options);

  /// These need every batch to have been collected.
  void restore(const Snapshot& snapshot);
  Snapshot snapshot() const;
  kernels::UpdateState update_state() const;
  std::map<std::string, KeptValues> kept() const;

  Weights& weights() { return weights_; }
  /// The EMA of the weights, if there is one.
  std::optional<Weights>& average() { return average_; }

  /// The weights to validate and serve. For most rules they are the ones that train.
  Weights& evaluated() { return evaluated_ ? *evaluated_ : weights_; }
  bool evaluates_other_weights() const { return evaluated_.has_value(); }
  /// Makes those current, with training's statistics, unless they are. It needs every batch collected.
  void update_evaluated();

  /// How many updates have been collected, skipped ones aside.
  int64_t updates() const { return updates_; }
  void note_updates(int64_t updates) { updates_ = updates; }

  Device& device() const { return device_; }
  /// What a step over this state binds.
  const Regions& regions() const { return regions_; }

 private:
  void require_same_rules(const Snapshot& snapshot) const;
  void upload_moments(const Snapshot& snapshot);
  std::vector<float> evaluated_from(Snapshot& snapshot) const;

  Device& device_;
  int64_t size_;
  UpdateOptions options_;
  UpdateLayout kept_;
  Regions regions_;
  Weights weights_;
  std::optional<Weights> average_;
  std::optional<Weights> evaluated_;
  uint64_t evaluated_at_ = 0;  ///< The revision of the weights that they follow from.
  int64_t updates_ = 0;
};

}  // namespace kiln
