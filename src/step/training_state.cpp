#include "step/training_state.h"

#include <algorithm>

#include "base/half.h"
#include "kernels/library.h"

namespace kiln {
namespace {

constexpr Region kLasting[] = {Region::weights, Region::half_weights, Region::moments, Region::average,
                               Region::update_state};

Regions allocate(Device& device, const TrainingPrograms& programs) {
  Regions regions;
  for (const auto& [region, bytes] : programs.shared_regions()) {
    if (std::ranges::count(kLasting, region) > 0) regions[region] = device.allocate_zeros(bytes);
  }
  return regions;
}

}  // namespace

TrainingState::TrainingState(Device& device, const TrainingPrograms& programs, const StepOptions& options)
    : device_(device),
      size_(programs.layout.size()),
      options_(options.update),
      regions_(allocate(device, programs)),
      weights_(device, options.trace.precision, size_, regions_.at(Region::weights),
               regions_[Region::half_weights]) {
  regions_[Region::half_weights] = weights_.regions().at(Region::half_weights);
  if (regions_.contains(Region::average))
    average_.emplace(device, options.trace.precision, size_, regions_.at(Region::average));
}

void TrainingState::upload_moments(const Snapshot& snapshot) {
  require(snapshot.rule.empty() || snapshot.rule == options_.rule.name(),
          "the stored optimizer state is that of --opt {}, and cannot be resumed with {}", snapshot.rule,
          options_.rule.name());
  const int slots = options_.rule.code().slots;
  const auto count = static_cast<size_t>(slots * size_);
  require(snapshot.moments.size() == count || (snapshot.moments.empty() && snapshot.rule.empty()),
          "the stored optimizer state has {} slot(s), and --opt {} has {}", snapshot.moments.size() / size_,
          options_.rule.name(), slots);
  if (slots == 0) return;
  std::byte* moments = regions_.at(Region::moments).get();
  const size_t bytes = count * size_of(options_.moment_dtype);
  if (snapshot.moments.empty())
    return device_.run_now(KernelCall(kernels::Fill{.bytes = bytes, .byte = 0, .data = moments}));
  if (options_.moment_dtype == DType::fp32) return device_.copy_now(moments, snapshot.moments.data(), bytes);
  std::vector<uint16_t> narrowed(count);
  std::ranges::transform(snapshot.moments, narrowed.begin(), to_bf16);
  device_.copy_now(moments, narrowed.data(), bytes);
}

void TrainingState::restore(const Snapshot& snapshot) {
  weights_.upload(snapshot.weights);
  if (average_) average_->upload(snapshot.average.empty() ? snapshot.weights : snapshot.average);

  upload_moments(snapshot);
  kernels::UpdateState update =
      snapshot.update.value_or(kernels::UpdateState{.loss_scale = options_.loss_scale.initial});
  // The snapshot may come from a run in another precision.
  update.loss_scale = std::clamp(update.loss_scale, options_.loss_scale.min, options_.loss_scale.max);
  device_.copy_now(regions_.at(Region::update_state).get(), &update, sizeof update);
}

kernels::UpdateState TrainingState::update_state() const {
  kernels::UpdateState update;
  device_.copy_now(&update, regions_.at(Region::update_state).get(), sizeof update);
  return update;
}

Snapshot TrainingState::snapshot() const {
  Snapshot snapshot{.weights = weights_.download(), .update = update_state(), .rule = options_.rule.name()};
  if (const int slots = options_.rule.code().slots; slots > 0)
    snapshot.moments = download(device_, regions_.at(Region::moments), options_.moment_dtype, slots * size_);
  if (average_) snapshot.average = average_->download();
  return snapshot;
}

}  // namespace kiln
