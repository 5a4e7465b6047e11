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
///
/// Only the device knows whether an update is skipped, and so which number the next one has. An update's
/// refreshes are therefore queued once the one before it has been collected, which is before the next is
/// submitted.
class Stepper {
 public:
  explicit Stepper(CompiledStep& step) : step_(step), inputs_(step.plan_for(0).program().inputs.size()) {}

  /// Enqueues a batch; every `accumulation`-th makes an update. See Plan::submit for the inputs.
  void submit(std::span<const void* const> inputs, StepControl control);
  /// Waits for the oldest batch in flight, and reports if that one made an update.
  std::optional<StepReport> collect();
  size_t in_flight() const { return submitted_ - collected_; }

 private:
  void refresh_if_known();

  CompiledStep& step_;
  std::vector<const void*> inputs_;  ///< A member, so that `submit` allocates nothing.
  size_t submitted_ = 0;
  size_t collected_ = 0;
  int updates_in_flight_ = 0;
};

}  // namespace kiln
