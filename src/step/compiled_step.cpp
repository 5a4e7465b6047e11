#include "step/compiled_step.h"

#include <algorithm>

namespace kiln {
namespace {

// Padding and the gradients of frozen parameters are never written, but are summed and checked with the rest.
Regions with_working_memory(Device& device, Regions regions, const TrainingPrograms& programs) {
  for (const auto& [region, bytes] : programs.shared_regions()) {
    if (regions.contains(region)) continue;
    regions[region] =
        region == Region::arena ? device.allocate(bytes, Memory::device) : device.allocate_zeros(bytes);
  }
  return regions;
}

}  // namespace

CompiledStep::CompiledStep(TrainingState& state, const TrainingPrograms& programs, const StepOptions& options,
                           bool capture, Regions given)
    : state_(state),
      accumulation_(options.accumulation),
      capture_(capture),
      precision_(options.trace.precision),
      size_(programs.layout.size()),
      first_half_gradient_(options.update.half_gradients ? programs.layout.begin(Role::weight) : size_),
      arena_bytes_(programs.shared_regions()[Region::arena]),
      regions_(with_working_memory(state.device(), std::move(given), programs)),
      update_(state.device(), programs.update, regions_, capture) {
  Device& device = state.device();
  for (const RuleUse& use : programs.kept.uses) {
    require(
        device.kind() != "cuda" || use.rule.code().cuda.update != nullptr,
        "--opt {} was compiled without nvcc; list its source in kiln_kernel_sources(), or use --device cpu",
        use.rule.name());
  }
  if (programs.accumulate) accumulate_.emplace(device, *programs.accumulate, regions_, capture);
  for (const auto& [interval, program] : programs.refreshes)
    refreshes_.emplace_back(interval, std::make_unique<Plan>(device, program, regions_, capture));
  device.copy_now(regions_.at(Region::chunk_settings).get(), programs.kept.chunk_settings.data(),
                  programs.update.extent(Region::chunk_settings));
}

std::unique_ptr<CompiledStep> CompiledStep::for_smaller_images(const TrainingPrograms& programs,
                                                               const StepOptions& options) const {
  Regions regions = regions_;
  if (programs.shared_regions()[Region::arena] > arena_bytes_) regions.erase(Region::arena);
  return std::unique_ptr<CompiledStep>(
      new CompiledStep(state_, programs, options, capture_, std::move(regions)));
}

void CompiledStep::submit_refreshes(int64_t update) {
  for (const auto& [interval, plan] : refreshes_) {
    if ((update - 1) % interval != 0) continue;
    // The oldest came before an update that has been collected, so this does not wait.
    if (plan->in_flight() == Plan::kMaxInFlight) plan->collect();
    plan->submit({});
  }
}

std::vector<float> CompiledStep::gradients() const {
  std::vector<float> full =
      download(state_.device(), regions_.at(Region::gradients), DType::fp32, first_half_gradient_);
  if (first_half_gradient_ == size_) return full;
  std::vector<float> all = download(state_.device(), regions_.at(Region::half_gradients), precision_, size_);
  std::ranges::copy(full, all.begin());
  return all;
}

std::unique_ptr<Plan> CompiledStep::inference_plan(Program program, const Weights& weights) const {
  Device& device = state_.device();
  Regions regions = weights.regions();
  if (regions_.contains(Region::images)) regions[Region::images] = regions_.at(Region::images);
  const size_t arena = program.extent(Region::arena);
  regions[Region::arena] =
      arena <= arena_bytes_ ? regions_.at(Region::arena) : device.allocate(arena, Memory::device);
  return std::make_unique<Plan>(device, std::move(program), std::move(regions), capture_, weights.revision());
}

}  // namespace kiln
