#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/check.h"
#include "kiln/random.h"

namespace kiln::train {
namespace {

// A boundary such as epoch 0.3 has no exact binary form, and must not fall a step late for that.
constexpr double kSlackInSteps = 1e-6;

double peak_of(const ScheduleOptions& options, const RunShape& run) {
  if (options.lr) return options.lr_per_rank ? *options.lr * run.batches_per_step : *options.lr;
  if (!options.scales_by_root) return options.lr_base * run.global_batch / options.lr_base_size;
  return options.lr_base * std::sqrt(static_cast<double>(run.global_batch) / options.lr_base_size);
}

}  // namespace

std::vector<std::string> schedule_kinds() {
  return {"cosine",   "cosine_restarts", "step",        "multistep", "piecewise_short", "piecewise_long",
          "constant", "linear",          "linear_tail", "poly",      "plateau"};
}

Schedule::Schedule(ScheduleOptions options, const RunShape& run)
    : options_(std::move(options)),
      peak_(peak_of(options_, run)),
      first_(options_.warmup_lr.value_or(options_.warmup_per_rank ? peak_ / run.batches_per_step : 0)),
      steps_per_epoch_(static_cast<double>(run.steps_per_epoch)),
      epochs_(run.epochs - options_.cooldown_epochs) {
  if (options_.lr_per_rank) options_.min_lr *= run.batches_per_step;
  require(std::ranges::count(schedule_kinds(), options_.kind) > 0, "unknown --sched {}", options_.kind);
  if (options_.kind == "piecewise_short") options_.milestones = {30, 60, 80, 105};
  if (options_.kind == "piecewise_long") options_.milestones = {60, 120, 180};
  require(options_.kind != "cosine_restarts" || options_.cycle_epochs * steps_per_epoch_ >= 1,
          "--lr-cycle-epochs {} is less than one step", options_.cycle_epochs);
}

double Schedule::operator()(int64_t step) const {
  const int64_t epoch = step / static_cast<int64_t>(steps_per_epoch_);
  if (options_.cooldown_epochs > 0 && epoch >= epochs_) return options_.min_lr;
  return after(static_cast<double>(step)) * (1 + noise_in(epoch));
}

double Schedule::noise_in(int64_t epoch) const {
  const auto has_reached = [&](size_t end) {
    return end < options_.noise.size() && static_cast<double>(epoch) >= options_.noise[end] * epochs_;
  };
  if (!has_reached(0) || has_reached(1)) return 0;
  for (Random random(options_.seed, RandomUse::rate, epoch);;) {
    if (const double noise = random.normal(); std::abs(noise) < options_.noise_limit) return noise;
  }
}

// PyTorch's ReduceLROnPlateau, which timm starts after the warm-up.
void Schedule::follow(std::span<const double> scores, std::span<const int> rescored_at,
                      bool higher_is_better) {
  constexpr double kLeastGain = 1e-4;  // As a share of the best.
  plateau_ = peak_;
  double best = NAN;
  int waited = 0;
  for (auto epoch = static_cast<size_t>(options_.warmup_epochs); epoch < scores.size(); ++epoch) {
    ++waited;
    if (std::ranges::count(rescored_at, static_cast<int>(epoch)) > 0) best = NAN;
    if (std::isnan(scores[epoch])) continue;
    const double gain = higher_is_better ? scores[epoch] - best : best - scores[epoch];
    if (std::isnan(best) || gain > kLeastGain * std::abs(best)) {
      best = scores[epoch];
      waited = 0;
    } else if (waited > options_.plateau_epochs) {
      plateau_ = std::max(plateau_ * options_.decay_rate, options_.min_lr);
      waited = 0;
    }
  }
}

double Schedule::shortened(int64_t step, double epochs) const {
  const auto done = static_cast<double>(step);
  return done + kSlackInSteps < epochs * steps_per_epoch_ ? after(done * epochs_ / epochs) : 0;
}

double Schedule::after(double done) const {
  const double warmup = options_.warmup_epochs * steps_per_epoch_;
  if (done < warmup) return std::lerp(first_, peak_, done / warmup);
  if (options_.kind == "constant") return peak_;
  if (options_.kind == "plateau") return plateau_;
  if (options_.kind == "cosine") {
    const double start = options_.warmup_prefix || options_.cosine_after_warmup ? warmup : 0;
    return cosine(peak_, (done - start) / (epochs_ * steps_per_epoch_ - start));
  }
  if (options_.kind == "linear")
    return std::lerp(peak_, options_.min_lr, (done - warmup) / (epochs_ * steps_per_epoch_ - warmup));
  if (options_.kind == "cosine_restarts") return cosine_with_restarts(done - warmup);

  const double prefix = options_.warmup_prefix ? options_.warmup_epochs : 0;
  const double epoch = (done + kSlackInSteps) / steps_per_epoch_ - prefix;
  const double epochs = epochs_ - prefix;
  // These two change once an epoch.
  if (options_.kind == "poly")
    return std::lerp(options_.min_lr, peak_, std::pow(1 - std::floor(epoch) / epochs, options_.power));
  if (options_.kind == "linear_tail") {
    const double tail = std::min(options_.decay_epochs, epochs);
    return std::lerp(options_.min_lr, peak_, std::min(1.0, (epochs - std::floor(epoch)) / tail));
  }
  const auto is_past = [&](double milestone) { return epoch >= milestone; };
  const double stairs = options_.kind == "step"
                            ? std::floor(epoch / options_.decay_epochs)
                            : static_cast<double>(std::ranges::count_if(options_.milestones, is_past));
  return peak_ * std::pow(options_.decay_rate, stairs);
}

double Schedule::cosine(double peak, double part_done) const {
  return std::lerp(options_.min_lr, peak, (1 + std::cos(std::numbers::pi * part_done)) / 2);
}

double Schedule::cosine_with_restarts(double steps_done) const {
  double peak = peak_;
  double length = options_.cycle_epochs * steps_per_epoch_;
  while (steps_done + kSlackInSteps >= length) {
    steps_done -= length;
    length *= options_.cycle_mul;
    peak *= options_.cycle_decay;
  }
  return cosine(peak, steps_done / length);
}

}  // namespace kiln::train
