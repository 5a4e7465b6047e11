#pragma once

#include <array>

#include "step/compiled_step.h"

namespace kiln {

/// The result of one update. It is the same on every rank.
struct StepReport {
  std::array<float, ParameterLayout::kReportSlots> sums;  ///< Over ranks and batches; see ReportSlot.
  kernels::UpdateState state;
};

/// Training has diverged after this many UpdateState::hopeless_steps.
inline constexpr int kMaxHopelessSteps = 20;

/// Queues batches for a CompiledStep, which must outlive it, and collects their reports in order.
class Stepper {
 public:
  explicit Stepper(CompiledStep& step) : step_(step), inputs_(step.plan_for(0).program().inputs.size()) {}

  /// Enqueues a batch; every `accumulation`-th makes an update. See Plan::submit for the inputs.
  void submit(std::span<const void* const> inputs, StepControl control);
  /// Waits for the oldest batch in flight, and reports if that one made an update.
  std::optional<StepReport> collect();
  size_t in_flight() const { return submitted_ - collected_; }

 private:
  CompiledStep& step_;
  std::vector<const void*> inputs_;  ///< A member, so that `submit` allocates nothing.
  size_t submitted_ = 0;
  size_t collected_ = 0;
};

}  // namespace kiln
