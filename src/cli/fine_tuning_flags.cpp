#include "cli/fine_tuning_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/check.h"

namespace kiln::cli {
namespace {

// AdamW moves a weight by about the rate, whatever its size, and published filters differ tenfold in size.
constexpr double kRateOverFilterSize = 1.0 / 400;
constexpr Range kAdamRate{1e-4, 5e-4};
constexpr double kAdamHeadRate = 3e-3;
constexpr double kSgdRate = 0.01;
constexpr double kSgdHeadFactor = 10;
constexpr double kShareOfWarmUp = 0.1;
constexpr data::Interval kScale{0.5, 1};

// A small set needs small batches to have updates enough, and a large one is faster with large batches.
int batch_for(int64_t images, int batches_per_step) {
  const auto batch_of = [&](int steps_per_epoch) {
    return std::bit_floor(static_cast<uint64_t>(images / batches_per_step / steps_per_epoch));
  };
  const uint64_t wanted = std::clamp<uint64_t>(batch_of(256), 32, 128);
  const uint64_t least = std::clamp<uint64_t>(batch_of(1), 1, 8);
  return static_cast<int>(std::clamp(batch_of(16), least, wanted));
}

}  // namespace

FlagGroup FineTuningFlags::group() {
  return {"Fine-tuning's defaults",
          {{"--head-lr-factor",
            &head_lr_factor_,
            "Factor on the learning rate of the model's head [more in fine-tuning]",
            {0, 1e6}},
           {"--bn-stats",
            &statistics_,
            "Train with each batch's statistics, or with the running ones, unchanged [frozen in fine-tuning]",
            {},
            {"batch", "frozen"}},
           {"--scratch-defaults", &scratch_defaults_,
            "Keep the defaults of a run from scratch, with --initial-checkpoint too"}}};
}

std::optional<double> FineTuningFlags::given_rate() const {
  const auto& lr = offers_.value_of<std::optional<double>>("lr");
  return lr ? lr : offers_.value_of<std::optional<double>>("lr-base");
}

// Nothing but a low rate and the clip keeps the activations in range once the statistics are frozen.
void FineTuningFlags::freeze_statistics(double head_factor) {
  if (!offers_.is_given("param-group") && !has_layer_decay_)
    offers_.offer("head-lr-factor", fmt::format("{:.2g}", head_factor));
  if (offers_.is_given("bn-momentum") || offers_.is_given("sync-bn")) return;
  if (offers_.offer("clip-grad", "1") || offers_.value_of<std::optional<double>>("clip-grad") > 0.0)
    offers_.offer("bn-stats", "\"frozen\"");
}

void FineTuningFlags::choose_for_adam(double filter_size) {
  const double suited = std::clamp(kRateOverFilterSize * filter_size, kAdamRate.min, kAdamRate.max);
  if (!given_rate()) offers_.offer("lr", fmt::format("{:.1g}", suited));
  const double rate = given_rate().value_or(suited);
  if (rate <= 3.1 * suited) freeze_statistics(kAdamHeadRate / std::max(rate, kAdamRate.min));
}

void FineTuningFlags::choose_for_sgd() {
  if (!given_rate()) offers_.offer("lr", fmt::format("{}", kSgdRate));
  if (given_rate() <= kSgdRate) freeze_statistics(kSgdHeadFactor);
}

void FineTuningFlags::choose_rates(const train::TrainOptions& run, Cluster& cluster) {
  // As in a resumed run, which may have outlived the file.
  if (offers_.is_given("opt") && given_rate() && offers_.is_given("head-lr-factor") &&
      offers_.is_given("bn-stats"))
    return;
  // A momentum, or a rate that would ruin the weights under AdamW, was meant for SGD.
  if (!offers_.is_given("momentum") && given_rate().value_or(0) <= find_rule("adamw").defaults().lr)
    offers_.offer("opt", "\"adamw\"");

  const std::string rule = find_rule(offers_.value_of<std::string>("opt")).name();
  if (rule == "adamw" || rule == "adam")
    choose_for_adam(train::filter_size(run.initial_checkpoint, run.description.model.name, cluster));
  if (rule == "nesterov" || rule == "momentum") choose_for_sgd();
}

train::FineTuningOptions FineTuningFlags::choose_update(const train::TrainOptions& run, Cluster& cluster) {
  // After --warm-start, and in other tasks, much of the model may be new.
  applies_ = !run.initial_checkpoint.empty() && run.warm_start.empty() &&
             run.task->traits().is_plain_classifier && !scratch_defaults_;
  has_layer_decay_ = run.layer_decay.factor != 1;
  if (applies_) {
    choose_rates(run, cluster);
    if (!offers_.is_given("warmup-prefix"))
      offers_.offer("warmup-epochs", fmt::format("{:g}", kShareOfWarmUp * run.epochs));
  }
  return {.head_lr_factor = head_lr_factor_, .frozen_statistics = statistics_ == "frozen"};
}

void FineTuningFlags::choose_input(train::TrainOptions& run, int64_t images, int ranks) {
  if (!applies_) return;
  const int batch =
      batch_for(std::min<int64_t>(images, run.epoch_size.value_or(images)), ranks * run.accumulation);
  if (offers_.offer("batch-size", std::to_string(batch))) run.loader.batch_size = batch;
  data::Augmentation& augmentation = run.loader.augmentation;
  if (augmentation.crop == data::Crop::resized &&
      offers_.offer("scale", fmt::format("[{},{}]", kScale.low, kScale.high)))
    augmentation.scale = kScale;
  offers_.tell("Fine-tuning defaults");
}

}  // namespace kiln::cli
