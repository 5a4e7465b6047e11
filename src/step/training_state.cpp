#include "step/training_state.h"

#include <algorithm>

#include "base/half.h"
#include "kernels/library.h"

namespace kiln {
namespace {

// Whole, though the launches leave out the ends that hold only frozen tensors.
Regions allocate(Device& device, const TrainingPrograms& programs, const StepOptions& options) {
  const size_t size = programs.layout.size();
  const DType precision = options.trace.precision;
  const std::pair<Region, size_t> sizes[] = {
      {Region::weights, size * sizeof(float)},
      {Region::half_weights, precision != DType::fp32 ? size * size_of(precision) : 0},
      {Region::average, options.update.average_decay > 0 ? size * sizeof(float) : 0},
      {Region::moments, programs.kept.moment_count * size_of(options.update.moment_dtype)},
      {Region::rule_state, programs.kept.state.size() * sizeof(float)},
      {Region::update_state, sizeof(kernels::UpdateState)}};
  Regions regions;
  for (const auto& [region, bytes] : sizes) {
    if (bytes > 0) regions[region] = device.allocate_zeros(bytes);
  }
  return regions;
}

}  // namespace

TrainingState::TrainingState(Device& device, const TrainingPrograms& programs, const StepOptions& options)
    : device_(device),
      size_(programs.layout.size()),
      options_(options.update),
      kept_(programs.kept),
      regions_(allocate(device, programs, options)),
      weights_(device, options.trace.precision, size_, regions_.at(Region::weights),
               regions_[Region::half_weights]) {
  regions_[Region::half_weights] = weights_.regions().at(Region::half_weights);
  if (regions_.contains(Region::average))
    average_.emplace(device, options.trace.precision, size_, regions_.at(Region::average));
  if (kept_.evaluates_other_weights())
    evaluated_.emplace(device, options.trace.precision, size_, device.allocate_zeros(size_ * sizeof(float)));
}

void TrainingState::require_same_rules(const Snapshot& snapshot) const {
  const std::string& usual = options_.rule.name();
  require(snapshot.rule.empty() || snapshot.rule == usual,
          "the stored optimizer state is that of --opt {}, and cannot be resumed with {}", snapshot.rule,
          usual);
  if (snapshot.rule.empty()) return;
  for (const RuleUse& use : kept_.uses) {
    for (const RuleUse::Member& member : use.members) {
      const auto other = snapshot.other_rules.find(member.name);
      const std::string& stored = other != snapshot.other_rules.end() ? other->second : usual;
      require(
          member.role == Role::statistic || stored == use.rule.name(),
          "the stored optimizer state of {} is that of {}, and cannot be resumed with {}; see --param-group",
          member.name, stored, use.rule.name());
    }
    require(
        use.rule.code().scalars == 0 || snapshot.kept.contains(scalars_name(use)),
        "{} keeps one state for each group of tensors, and cannot be resumed with other groups; keep to the "
        "tensors that each --param-group gave its own opt, hyperparameters or sched-epochs",
        use.rule.name());
  }
}

void TrainingState::upload_moments(const Snapshot& snapshot) {
  const int64_t count = kept_.moment_count;
  const int64_t slots = kernels::ceil_div(count, size_);
  const int64_t stored = kernels::ceil_div(std::ssize(snapshot.moments), size_);
  require(stored == slots || (snapshot.moments.empty() && snapshot.rule.empty()),
          "the stored optimizer state has {} slot(s), and --opt {} has {}", stored, options_.rule.name(),
          slots);
  if (slots == 0) return;
  std::byte* moments = regions_.at(Region::moments).get();
  const size_t bytes = count * size_of(options_.moment_dtype);
  if (snapshot.moments.empty())
    return device_.run_now(KernelCall(kernels::Fill{.bytes = bytes, .byte = 0, .data = moments}));
  require(std::ssize(snapshot.moments) >= count, "the stored optimizer state lacks some tensors' last slot");
  if (options_.moment_dtype == DType::fp32) return device_.copy_now(moments, snapshot.moments.data(), bytes);
  std::vector<uint16_t> narrowed(count);
  std::ranges::transform(std::span(snapshot.moments).first(count), narrowed.begin(), to_bf16);
  device_.copy_now(moments, narrowed.data(), bytes);
}

void TrainingState::restore(const Snapshot& snapshot) {
  require_same_rules(snapshot);
  const std::vector<float> kept = kept_.state.pack(snapshot.kept);
  upload_moments(snapshot);
  if (!kept.empty())
    device_.copy_now(regions_.at(Region::rule_state).get(), kept.data(), kept.size() * sizeof(float));
  weights_.upload(snapshot.weights);
  if (average_) average_->upload(snapshot.average.empty() ? snapshot.weights : snapshot.average);
  if (evaluated_) evaluated_->upload(snapshot.evaluated.empty() ? snapshot.weights : snapshot.evaluated);
  evaluated_at_ = *weights_.revision();

  kernels::UpdateState update =
      snapshot.update.value_or(kernels::UpdateState{.loss_scale = options_.loss_scale.initial});
  // The snapshot may come from a run in another precision.
  update.loss_scale = std::clamp(update.loss_scale, options_.loss_scale.min, options_.loss_scale.max);
  device_.copy_now(regions_.at(Region::update_state).get(), &update, sizeof update);
  updates_ = update.updates;
}

kernels::UpdateState TrainingState::update_state() const {
  kernels::UpdateState update;
  device_.copy_now(&update, regions_.at(Region::update_state).get(), sizeof update);
  return update;
}

std::vector<float> TrainingState::evaluated_from(Snapshot& snapshot) const {
  std::vector<float> weights = snapshot.weights;
  for (const RuleUse& use : kept_.uses) {
    const kernels::RuleCode& code = use.rule.code();
    if (code.cpu.evaluate == nullptr) continue;
    const float* scalars = code.scalars > 0 ? snapshot.kept.at(scalars_name(use)).values.data() : nullptr;
    for (const RuleUse::Member& member : use.members) {
      if (member.role == Role::statistic) continue;
      const StepScalars step = member.settings.scalars(0, snapshot.update.value());
      kernels::RuleRun run{.count = static_cast<int>(member.count()),
                           .context = {.step = step, .tensor = member.as_matrix(), .scalars = scalars},
                           .weights = &weights[member.offset]};
      for (int slot = 0; slot < code.slots; ++slot)
        run.slots[slot] = &snapshot.moments[slot * size_ + member.offset];
      code.cpu.evaluate(erase(use.rule), run);
    }
  }
  return weights;
}

void TrainingState::update_evaluated() {
  if (!evaluated_ || evaluated_at_ == *weights_.revision()) return;
  evaluated_->upload(snapshot().evaluated);
  evaluated_at_ = *weights_.revision();
}

std::map<std::string, KeptValues> TrainingState::kept() const {
  const int64_t size = kept_.state.size();
  if (size == 0) return {};
  return kept_.state.unpack(download(device_, regions_.at(Region::rule_state), DType::fp32, size));
}

Snapshot TrainingState::snapshot() const {
  Snapshot snapshot{.weights = weights_.download(),
                    .update = update_state(),
                    .rule = options_.rule.name(),
                    .other_rules = kept_.rules_other_than(options_.rule.name()),
                    .kept = kept()};
  if (kept_.moment_count > 0)
    snapshot.moments =
        download(device_, regions_.at(Region::moments), options_.moment_dtype, kept_.moment_count);
  if (average_) snapshot.average = average_->download();
  if (evaluated_)
    snapshot.evaluated =
        evaluated_at_ == *weights_.revision() ? evaluated_->download() : evaluated_from(snapshot);
  return snapshot;
}

}  // namespace kiln
