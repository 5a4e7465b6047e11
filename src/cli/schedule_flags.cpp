#include "cli/schedule_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/console.h"

namespace kiln::cli {
namespace {

constexpr Range kRate{0, 1e30};

// The flags that only some kinds of schedule read.
const std::map<std::string, std::vector<std::string>> kReaders{
    {"min-lr", {"cosine", "cosine_restarts", "linear", "linear_tail", "poly", "plateau"}},
    {"cooldown-epochs", {"cosine", "linear", "poly"}},
    {"patience-epochs", {"plateau"}},
    {"cosine-after-warmup", {"cosine"}},
    {"lr-cycle-epochs", {"cosine_restarts"}},
    {"lr-cycle-mul", {"cosine_restarts"}},
    {"lr-cycle-decay", {"cosine_restarts"}},
    {"decay-epochs", {"step", "linear_tail"}},
    {"decay-milestones", {"multistep"}},
    {"decay-rate", {"step", "multistep", "piecewise_short", "piecewise_long", "poly", "plateau"}},
    {"poly-power", {"poly"}}};

}  // namespace

FlagGroup ScheduleFlags::group() {
  return given_.watched(
      {"Schedule",
       {{"--lr", &options_.lr, "Peak learning rate, used as given [from --lr-base, or the optimizer's own]",
         kRate},
        {.names = "--lr-base",
         .target = &lr_base_,
         .help = "Peak learning rate at a global batch of --lr-base-size [0.1 for SGD]",
         .range = kRate,
         .overrides = "lr"},
        {"--lr-base-size", &options_.lr_base_size, "The global batch that --lr-base is for", {.min = 1}},
        {"--lr-base-scale",
         &lr_base_scale_,
         "How the rate follows the batch [sqrt for the Adam family and muon, else linear]",
         {},
         {"linear", "sqrt"}},
        {"--lr-per-rank", &options_.lr_per_rank, "Multiply --lr and --min-lr by the number of ranks"},
        {"--sched",
         &options_.kind,
         "What follows the warm-up [cosine, or the optimizer's own]",
         {},
         train::schedule_kinds()},
        {"--warmup-epochs", &options_.warmup_epochs, "Length of the linear warm-up", {0, 1e6}},
        {"--warmup-lr", &options_.warmup_lr, "Where it starts [0]", kNotNegative},
        {"--warmup-per-rank", &options_.warmup_per_rank, "Start it at the peak over the number of ranks"},
        {"--warmup-prefix", &options_.warmup_prefix, "Add it to --epochs, and start the schedule after it"},
        {"--cosine-after-warmup", &options_.cosine_after_warmup,
         "Fit the whole cosine into what the warm-up leaves of --epochs"},
        {"--min-lr", &options_.min_lr, "Where a cosine, a line or poly ends", kNotNegative},
        {"--lr-cycle-epochs",
         &options_.cycle_epochs,
         "Length of the first of cosine_restarts",
         {.min = 1e-6}},
        {"--lr-cycle-mul", &options_.cycle_mul, "Factor on the length at each restart", {1, 1000}},
        {"--lr-cycle-decay", &options_.cycle_decay, "Factor on the peak at each restart", {0, 1}},
        {"--decay-epochs",
         &options_.decay_epochs,
         "Between the stairs of --sched step; the length of linear_tail",
         {.min = 1e-6}},
        {"--decay-milestones", &options_.milestones, "The epochs at which --sched multistep falls",
         kNotNegative},
        {"--poly-power", &power_, "Of --sched poly [--decay-rate if given, as in timm, or 2]", {0, 100}},
        {"--decay-rate,--dr", &decay_rate_, "Factor at each stair, milestone or plateau [0.1]", {0, 100}},
        {"--patience-epochs", &options_.plateau_epochs,
         "Epochs without a better score that --sched plateau waits out", kNotNegative},
        {"--cooldown-epochs", &options_.cooldown_epochs, "Epochs at --min-lr, added to --epochs", {0, 1e6}},
        {"--lr-noise", &options_.noise,
         "Vary each epoch's rate at random from this share of the run on, up to a second one", kProbability},
        {"--lr-noise-pct", &options_.noise_limit, "By at most this share", {0.01, 1}}}});
}

void ScheduleFlags::check() const {
  if (options_.noise.size() > 2) throw UsageError("--lr-noise takes one number or two");
  if (options_.kind == "multistep" && options_.milestones.empty())
    throw UsageError("--sched multistep needs --decay-milestones");
  if (options_.kind != "poly" && decay_rate_ && *decay_rate_ > 1)
    throw UsageError(fmt::format("--decay-rate: {} is not between 0 and 1", *decay_rate_));
  if (options_.warmup_prefix && options_.warmup_epochs != std::floor(options_.warmup_epochs))
    throw UsageError("--warmup-prefix adds --warmup-epochs to the run, so that must be a whole number");
}

void ScheduleFlags::warn_of_idle_flags() const {
  given_.warn_unless(!options_.lr, {"lr-base", "lr-base-size", "lr-base-scale"},
                     fmt::format("with --lr {}", options_.lr.value_or(0)));
  given_.warn_unless(options_.lr || options_.min_lr > 0, {"lr-per-rank"}, "on a rate from --lr-base");

  for (const auto& [key, kinds] : kReaders)
    given_.warn_unless(std::ranges::count(kinds, options_.kind) > 0, {key}, "with --sched " + options_.kind);
  given_.warn_unless(options_.kind != "poly" || !power_, {"decay-rate"}, "with --poly-power");

  const bool warms_up = options_.warmup_epochs > 0;
  given_.warn_unless(warms_up, {"warmup-lr", "warmup-per-rank", "warmup-prefix", "cosine-after-warmup"},
                     "without --warmup-epochs");
  given_.warn_unless(!warms_up || !options_.warmup_lr, {"warmup-per-rank"}, "with --warmup-lr");
}

void ScheduleFlags::take_defaults(const RuleDefaults& rule) {
  if (!options_.lr && !lr_base_) {
    options_.lr = rule.lr;
    if (!rule.lr) lr_base_ = rule.lr_base;
  }
  warn_of_idle_flags();  // While it still shows whether the power was given.
  if (lr_base_scale_.empty()) lr_base_scale_ = rule.scales_by_root ? "sqrt" : "linear";
  if (!power_) power_ = options_.kind == "poly" ? decay_rate_.value_or(options_.power) : options_.power;
  if (!decay_rate_) decay_rate_ = options_.decay_rate;
}

train::ScheduleOptions ScheduleFlags::resolve(const UpdateRule& rule, int epochs) {
  if (options_.kind.empty()) options_.kind = rule.defaults().schedule;
  check();
  take_defaults(rule.defaults());
  if (options_.warmup_epochs > run_epochs(epochs))
    console::info("Note: --warmup-epochs {} outlasts --epochs {}", options_.warmup_epochs, epochs);
  // As when --opt overrides a recipe for SGD.
  const double rate = options_.lr.value_or(lr_base_.value_or(0));
  if (const std::optional<double> own = rule.defaults().lr; own && rate > 50 * *own) {
    console::info("Note: --{} {} is far above the rate that suits --opt {}, which is {}",
                  options_.lr ? "lr" : "lr-base", rate, rule.name(), *own);
  }

  train::ScheduleOptions options = options_;
  options.cooldown_epochs = cooldown_epochs();
  options.lr_base = lr_base_.value_or(0);
  options.scales_by_root = lr_base_scale_ == "sqrt";
  options.power = power_.value_or(options.power);
  options.decay_rate = decay_rate_.value_or(options.decay_rate);
  return options;
}

int ScheduleFlags::cooldown_epochs() const {
  return std::ranges::count(kReaders.at("cooldown-epochs"), options_.kind) > 0 ? options_.cooldown_epochs : 0;
}

int ScheduleFlags::run_epochs(int epochs) const {
  return epochs + cooldown_epochs() + (options_.warmup_prefix ? static_cast<int>(options_.warmup_epochs) : 0);
}

}  // namespace kiln::cli
