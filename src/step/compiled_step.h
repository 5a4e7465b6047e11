#pragma once

#include "runtime/plan.h"
#include "step/training_state.h"

namespace kiln {

/// A step's programs as plans over one TrainingState, which must outlive them. It owns the memory that only a
/// step needs: the arena and the gradients.
class CompiledStep {
 public:
  CompiledStep(TrainingState& state, const TrainingPrograms& programs, const StepOptions& options,
               bool capture)
      : CompiledStep(state, programs, options, capture, state.regions()) {}

  /// The same step for smaller images. It works in this one's memory, so plans on the buffers serve both.
  std::unique_ptr<CompiledStep> for_smaller_images(const TrainingPrograms& programs,
                                                   const StepOptions& options) const;

  TrainingState& state() const { return state_; }

  /// Whether the batch of this number, counted from 0, is the last of an update.
  bool ends_update(size_t batch) const { return (batch + 1) % accumulation_ == 0; }
  Plan& plan_for(size_t batch) { return ends_update(batch) ? update_ : *accumulate_; }

  /// For a step that was traced with a ResidentSet.
  void upload_images(std::span<const uint8_t> pixels) {
    state_.device().copy_now(regions_.at(Region::images).get(), pixels.data(), pixels.size());
  }

  /// Enqueues the refreshes that follow the update of this number. They keep nothing if it was skipped.
  void submit_refreshes(int64_t update);

  /// The latest update's gradients: summed over ranks and batches, and still scaled.
  std::vector<float> gradients() const;

  /// A plan for a forward pass over `weights`, which borrows this step's arena if that is large enough.
  std::unique_ptr<Plan> inference_plan(Program program, const Weights& weights) const;
  /// A plan for a program that looks at the flat buffers between steps.
  std::unique_ptr<Plan> plan_on_buffers(Program program) const {
    return std::make_unique<Plan>(state_.device(), std::move(program), regions_, false);
  }

 private:
  CompiledStep(TrainingState& state, const TrainingPrograms& programs, const StepOptions& options,
               bool capture, Regions given);

  TrainingState& state_;
  size_t accumulation_;
  bool capture_;
  DType precision_;
  int64_t size_;
  int64_t first_half_gradient_;  ///< `size_` if all are fp32.
  size_t arena_bytes_;
  Regions regions_;
  Plan update_;
  std::optional<Plan> accumulate_;
  std::vector<std::pair<int, std::unique_ptr<Plan>>> refreshes_;  ///< With their intervals.
};

}  // namespace kiln
