#pragma once

#include <array>

#include "engine/step.h"
#include "engine/weights.h"
#include "runtime/plan.h"

namespace kiln {

/// All that the device holds from one update to the next, on the host. Vectors follow the ParameterLayout.
struct LearnerState {
  std::vector<float> weights;
  std::vector<float> moments = {};  ///< Empty for zeros.
  std::vector<float> average = {};  ///< Empty for a copy of the weights.
  std::optional<kernels::UpdateState> update = {};
  std::string rule = {};  ///< The name of the rule that the moments belong to; empty if that is not known.
};

/// The result of one update. It is the same on every rank.
struct StepReport {
  std::array<float, ParameterLayout::kReportSlots> sums;  ///< Over ranks and batches; see ReportSlot.
  kernels::UpdateState state;
};

/// Training has diverged after this many UpdateState::hopeless_steps.
inline constexpr int kMaxHopelessSteps = 20;

/// A compiled training step, and the buffers that it trains.
class Learner {
 public:
  Learner(Device& device, const TrainingPrograms& programs, const StepOptions& options, bool capture);

  /// These three need every batch to have been collected.
  void restore(const LearnerState& state);
  LearnerState snapshot() const;
  kernels::UpdateState update_state() const;

  /// Enqueues a batch; every `accumulation`-th makes an update. See Plan::submit for the inputs.
  void submit(std::span<const void* const> inputs, StepControl control);
  /// Waits for the oldest batch in flight, and reports if that one made an update.
  std::optional<StepReport> collect();
  size_t in_flight() const { return submitted_ - collected_; }

  Weights& weights() { return weights_; }
  /// The EMA of the weights, if there is one.
  std::optional<Weights>& average() { return average_; }
  /// The latest update's gradients: summed over ranks and batches, and still scaled.
  std::vector<float> gradients() const;

  /// A plan for a forward pass over `weights`, which borrows this learner's arena if that is large enough.
  std::unique_ptr<Plan> inference_plan(Program program, const Weights& weights) const;
  /// A plan for a program that looks at this learner's flat buffers between its steps.
  std::unique_ptr<Plan> plan_on_buffers(Program program) const {
    return std::make_unique<Plan>(device_, std::move(program), regions_, false);
  }

 private:
  bool ends_update(size_t batch) const { return (batch + 1) % accumulation_ == 0; }
  std::vector<float> download(Region region, DType dtype, size_t count) const;
  void upload_moments(const LearnerState& state);

  Device& device_;
  int64_t size_;
  size_t accumulation_;
  UpdateOptions options_;
  DType precision_;
  int64_t weights_begin_;
  bool capture_;
  std::map<Region, size_t> region_bytes_;
  Regions regions_;
  Weights weights_;
  std::optional<Weights> average_;
  Plan update_;
  std::optional<Plan> accumulate_;
  std::vector<const void*> inputs_;
  size_t submitted_ = 0;
  size_t collected_ = 0;
};

}  // namespace kiln
