#include "step/stepper.h"

#include <algorithm>

namespace kiln {

void Stepper::submit(std::span<const void* const> inputs, StepControl control) {
  require(inputs.size() + 1 == inputs_.size(), "the task has {} inputs, not {}", inputs_.size() - 1,
          inputs.size());
  require(in_flight() < Plan::kMaxInFlight, "collect a run before submitting another");
  for (float& lr : control.short_lr) lr = lr < 0 ? control.lr : lr;
  std::ranges::copy(inputs, inputs_.begin());
  inputs_.back() = &control;
  step_.plan_for(submitted_).submit(inputs_);
  if (step_.ends_update(submitted_++)) {
    ++updates_in_flight_;
    refresh_if_known();
  }
  TrainingState& state = step_.state();
  state.weights().mark_changed();
  if (state.average()) state.average()->mark_changed();
}

std::optional<StepReport> Stepper::collect() {
  const size_t batch = collected_++;
  Plan& plan = step_.plan_for(batch);
  plan.collect();
  if (!step_.ends_update(batch)) return std::nullopt;
  StepReport report{.state = plan.output<kernels::UpdateState>(1)[0]};
  std::ranges::copy(plan.output<float>(0), report.sums.begin());
  step_.state().note_updates(report.state.updates);
  --updates_in_flight_;
  refresh_if_known();
  return report;
}

void Stepper::refresh_if_known() {
  static_assert(Plan::kMaxInFlight <= 2, "a third update would be queued ahead of the second's refreshes");
  if (updates_in_flight_ == 1) step_.submit_refreshes(step_.state().updates() + 1);
}

}  // namespace kiln
