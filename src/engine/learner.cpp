#include "engine/learner.h"

#include <algorithm>

#include "base/half.h"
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
      options_(options.update),
      precision_(options.trace.precision),
      weights_begin_(programs.layout.begin(Role::weight)),
      capture_(capture),
      region_bytes_(programs.shared_regions()),
      regions_(allocate(device, region_bytes_)),
      weights_(device, options.trace.precision, size_, regions_.at(Region::weights),
               regions_[Region::half_weights]),
      update_(device, programs.update, regions_, capture),
      inputs_(programs.update.inputs.size()) {
  require(device.kind() != "cuda" || options_.rule.code().cuda.update != nullptr,
          "--opt {} was compiled without nvcc; list its source in kiln_kernel_sources(), or use --device cpu",
          options_.rule.name());
  if (programs.accumulate) accumulate_.emplace(device, *programs.accumulate, regions_, capture);
  if (regions_.contains(Region::average))
    average_.emplace(device, options.trace.precision, size_, regions_.at(Region::average));
  device.copy_now(regions_.at(Region::chunk_settings).get(), programs.chunk_settings.data(),
                  std::span(programs.chunk_settings).size_bytes());
}

void Learner::upload_moments(const LearnerState& state) {
  require(state.rule.empty() || state.rule == options_.rule.name(),
          "the stored optimizer state is that of --opt {}, and cannot be resumed with {}", state.rule,
          options_.rule.name());
  const int slots = options_.rule.code().slots;
  const auto count = static_cast<size_t>(slots * size_);
  require(state.moments.size() == count || (state.moments.empty() && state.rule.empty()),
          "the stored optimizer state has {} slot(s), and --opt {} has {}", state.moments.size() / size_,
          options_.rule.name(), slots);
  if (slots == 0) return;
  std::byte* moments = regions_.at(Region::moments).get();
  const size_t bytes = count * size_of(options_.moment_dtype);
  if (state.moments.empty())
    return device_.run_now(KernelCall(kernels::Fill{.bytes = bytes, .byte = 0, .data = moments}));
  if (options_.moment_dtype == DType::fp32) return device_.copy_now(moments, state.moments.data(), bytes);
  std::vector<uint16_t> narrowed(count);
  std::ranges::transform(state.moments, narrowed.begin(), to_bf16);
  device_.copy_now(moments, narrowed.data(), bytes);
}

void Learner::restore(const LearnerState& state) {
  weights_.upload(state.weights);
  if (average_) average_->upload(state.average.empty() ? state.weights : state.average);

  upload_moments(state);
  kernels::UpdateState update =
      state.update.value_or(kernels::UpdateState{.loss_scale = options_.loss_scale.initial});
  // The state may come from a run in another precision.
  update.loss_scale = std::clamp(update.loss_scale, options_.loss_scale.min, options_.loss_scale.max);
  device_.copy_now(regions_.at(Region::update_state).get(), &update, sizeof update);
}

kernels::UpdateState Learner::update_state() const {
  kernels::UpdateState update;
  device_.copy_now(&update, regions_.at(Region::update_state).get(), sizeof update);
  return update;
}

LearnerState Learner::snapshot() const {
  return {.weights = weights_.download(),
          .moments = download(Region::moments, options_.moment_dtype, options_.rule.code().slots * size_),
          .average = average_ ? average_->download() : std::vector<float>(),
          .update = update_state(),
          .rule = options_.rule.name()};
}

std::vector<float> Learner::gradients() const {
  if (!options_.half_gradients || weights_begin_ == size_)
    return download(Region::gradients, DType::fp32, size_);
  std::vector<float> values = download(Region::half_gradients, precision_, size_);
  std::ranges::copy(download(Region::gradients, DType::fp32, weights_begin_), values.begin());
  return values;
}

std::vector<float> Learner::download(Region region, DType dtype, size_t count) const {
  std::vector<float> values(count);
  if (count == 0) return values;
  std::vector<uint16_t> stored(dtype == DType::fp32 ? 0 : count);
  device_.copy_now(stored.empty() ? static_cast<void*>(values.data()) : stored.data(),
                   regions_.at(region).get(), count * size_of(dtype));
  std::ranges::transform(stored, values.begin(), dtype == DType::bf16 ? from_bf16 : from_fp16);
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
