#include "engine/learner.h"

#include <algorithm>

#include "kernels/library.h"

namespace kiln {
namespace {

// Padding and the gradients of frozen parameters are never written, but are summed and checked with the rest.
Regions allocate(Device& device, const std::map<Region, size_t>& sizes) {
  Regions regions;
  for (const auto& [region, bytes] : sizes) {
    regions[region] =
        region == Region::arena ? device.allocate(bytes, Memory::device) : device.allocate_zeros(bytes);
  }
  return regions;
}

}  // namespace

Learner::Learner(Device& device, const TrainingPrograms& programs, const StepOptions& options, bool capture)
    : device_(device),
      size_(programs.layout.size()),
      accumulation_(options.accumulation),
      loss_scale_(options.update.loss_scale),
      capture_(capture),
      region_bytes_(programs.shared_regions()),
      regions_(allocate(device, region_bytes_)),
      weights_(device, options.trace.precision, size_, regions_.at(Region::weights),
               regions_[Region::half_weights]),
      update_(device, programs.update, regions_, capture),
      inputs_(programs.update.inputs.size()) {
  if (programs.accumulate) accumulate_.emplace(device, *programs.accumulate, regions_, capture);
  if (regions_.contains(Region::average))
    average_.emplace(device, options.trace.precision, size_, regions_.at(Region::average));
  device.copy_now(regions_.at(Region::chunk_settings).get(), programs.chunk_settings.data(),
                  std::span(programs.chunk_settings).size_bytes());
}

void Learner::restore(const LearnerState& state) {
  weights_.upload(state.weights);
  if (average_) average_->upload(state.average.empty() ? state.weights : state.average);

  std::byte* moments = regions_.at(Region::moments).get();
  const size_t moment_bytes = region_bytes_.at(Region::moments);
  if (state.moments.empty()) {
    device_.run_now(KernelCall(kernels::Fill{.bytes = moment_bytes, .byte = 0, .data = moments}));
  } else {
    require(state.moments.size() * sizeof(float) == moment_bytes,
            "the stored optimizer state is another optimizer's");
    device_.copy_now(moments, state.moments.data(), moment_bytes);
  }
  kernels::UpdateState update =
      state.update.value_or(kernels::UpdateState{.loss_scale = loss_scale_.initial});
  // The state may come from a run in another precision.
  update.loss_scale = std::clamp(update.loss_scale, loss_scale_.min, loss_scale_.max);
  device_.copy_now(regions_.at(Region::update_state).get(), &update, sizeof update);
}

kernels::UpdateState Learner::update_state() const {
  kernels::UpdateState update;
  device_.copy_now(&update, regions_.at(Region::update_state).get(), sizeof update);
  return update;
}

LearnerState Learner::snapshot() const {
  return {.weights = weights_.download(),
          .moments = download(Region::moments, region_bytes_.at(Region::moments) / sizeof(float)),
          .average = average_ ? average_->download() : std::vector<float>(),
          .update = update_state()};
}

std::vector<float> Learner::download(Region region, size_t count) const {
  std::vector<float> values(count);
  device_.copy_now(values.data(), regions_.at(region).get(), count * sizeof(float));
  return values;
}

void Learner::submit(std::span<const void* const> inputs, StepControl control) {
  require(inputs.size() + 1 == inputs_.size(), "the task has {} inputs, not {}", inputs_.size() - 1,
          inputs.size());
  std::ranges::copy(inputs, inputs_.begin());
  inputs_.back() = &control;
  (ends_update(submitted_) ? update_ : *accumulate_).submit(inputs_);
  ++submitted_;
  weights_.mark_changed();
  if (average_) average_->mark_changed();
}

std::optional<StepReport> Learner::collect() {
  if (!ends_update(collected_++)) {
    accumulate_->collect();
    return std::nullopt;
  }
  update_.collect();
  StepReport report{.state = update_.output<kernels::UpdateState>(1)[0]};
  std::ranges::copy(update_.output<float>(0), report.sums.begin());
  return report;
}

std::unique_ptr<Plan> Learner::inference_plan(Program program, const Weights& weights) const {
  Regions regions = weights.regions();
  const size_t arena = program.extent(Region::arena);
  regions[Region::arena] = arena <= region_bytes_.at(Region::arena) ? regions_.at(Region::arena)
                                                                    : device_.allocate(arena, Memory::device);
  return std::make_unique<Plan>(device_, std::move(program), std::move(regions), capture_,
                                weights.revision());
}

}  // namespace kiln
