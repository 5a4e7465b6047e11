#include "train/train.h"

#include <cmath>

#include "base/log.h"
#include "cli/backbone_script.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/duration.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "cli/optimizer_flags.h"
#include "cli/recipes.h"
#include "comm/world.h"
#include "train/start.h"

namespace kiln::cli {
namespace {

constexpr Range kFraction{0, 1};
constexpr Range kNotNegative{.min = 0};

struct Flags {
  train::TrainOptions train{.loader = {.batch_size = 128}};
  data::DatasetOptions dataset;
  CardFlags card;
  AugmentationFlags augmentation;
  ExecutionFlags execution;
  int64_t seed = 42;
  OptimizerFlags optimizer;
  std::string conv_init;
  std::string dense_init;
  bool no_zero_init_last = false;
  std::optional<double> drop_rate;
  std::string time_limit;
  double timeout_seconds = 600;
};

const std::map<std::string, FanInit> kInits{{"he_in", FanInit::he_in},
                                            {"he_out", FanInit::he_out},
                                            {"lecun", FanInit::lecun},
                                            {"glorot_normal", FanInit::glorot_normal},
                                            {"glorot_uniform", FanInit::glorot_uniform}};

std::vector<std::string> names_of(const auto& choices) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& [name, choice] : choices) names.push_back(name);
  return names;
}

FlagGroup run_flags(Flags& flags) {
  train::TrainOptions& train = flags.train;
  return {"Run",
          {{.names = "--model", .target = &train.card.model, .help = "See 'kiln models'", .required = true},
           {.names = "--output",
            .target = &train.output,
            .help = "Folder of the run; one that holds a checkpoint is resumed",
            .required = true},
           {"--epochs", &train.epochs, "Passes over the training set", {1, 1'000'000}},
           {"--epoch-size", &train.epoch_size, "Images to an epoch [those of the training set]", {.min = 1}},
           {"-b,--batch-size", &train.loader.batch_size, "Images per rank", kBatchRange},
           {"--grad-accum-steps", &train.accumulation, "Batches to an update", {1, 65536}},
           {"--seed", &flags.seed, "Of the first weights, the order and the augmentation", kNotNegative}}};
}

FlagGroup model_flags(Flags& flags) {
  FlagGroup group = flags.card.model_group();
  group.flags.insert(
      group.flags.end(),
      {{"--conv-init", &flags.conv_init, "First filters [the model's own]", {}, names_of(kInits)},
       {"--dense-init", &flags.dense_init, "First matrices [the model's own]", {}, names_of(kInits)},
       {"--no-zero-init-last", &flags.no_zero_init_last, "Do not start residual branches at zero"},
       {"--drop", &flags.drop_rate, "Dropout rate [0.2 in CondConv's routing, else 0]", {0, 0.99}}});
  return group;
}

FlagGroup transfer_flags(train::TrainOptions& train) {
  return {"Warm start and fine-tuning",
          {{"--initial-checkpoint", &train.initial_checkpoint,
            "Start from these weights, kiln's or timm's, and take their preprocessing"},
           {"--warm-start", &train.warm_start, "Take only the tensors whose names match this regex"},
           {"--fine-tune", &train.fine_tune,
            "Start with a new head, even for as many classes as the old one had"},
           {"--freeze", &train.freeze, "Leave alone the tensors whose names match this regex"}}};
}

FlagGroup preprocessing_flags(CardFlags& card) {
  FlagGroup group = card.preprocessing_group();
  group.flags.push_back(card.normalize_flag());
  return group;
}

FlagGroup loss_flags(train::TrainOptions& train) {
  return {"Loss",
          {{"--smoothing", &train.smoothing, "Label smoothing", kFraction},
           {"--smooth-val-loss", &train.smooth_validation, "Apply it to the validation loss too"},
           {"--loss-scale",
            &train.loss_scale,
            "A fixed scale, or 0 for a dynamic one [0 in fp16, else 1]",
            {0, 1e12}}}};
}

FlagGroup schedule_flags(train::ScheduleOptions& schedule) {
  return {
      "Schedule",
      {{"--lr", &schedule.lr, "Peak learning rate, used as given [from --lr-base]", {0, 1e30}},
       {.names = "--lr-base",
        .target = &schedule.lr_base,
        .help = "Peak learning rate for each 256 images of the global batch",
        .range = {0, 1e30},
        .overrides = "lr"},
       {"--sched", &schedule.kind, "What follows the warm-up", {}, train::schedule_kinds()},
       {"--warmup-epochs", &schedule.warmup_epochs, "Length of the linear warm-up", kNotNegative},
       {"--warmup-lr", &schedule.warmup_lr, "Where it starts [0]", kNotNegative},
       {"--warmup-per-rank", &schedule.warmup_per_rank, "Start it at the peak over the number of ranks"},
       {"--min-lr", &schedule.min_lr, "Where a cosine ends", kNotNegative},
       {"--lr-cycle-epochs", &schedule.cycle_epochs, "Length of the first of cosine_restarts", {.min = 1e-6}},
       {"--lr-cycle-mul", &schedule.cycle_mul, "Factor on the length at each restart", {1, 1000}},
       {"--lr-cycle-decay", &schedule.cycle_decay, "Factor on the peak at each restart", kFraction},
       {"--decay-epochs", &schedule.decay_epochs, "Between the stairs of --sched step", {.min = 1e-6}},
       {"--decay-milestones", &schedule.milestones, "The epochs at which --sched multistep falls",
        kNotNegative},
       {"--decay-rate", &schedule.decay_rate, "Factor at each stair or milestone", kFraction}}};
}

FlagGroup cluster_flags(Flags& flags) {
  train::TrainOptions& train = flags.train;
  return {
      "Checkpoints and clusters",
      {{"--resume", &train.resume, "Continue from this checkpoint or run [the newest in --output]"},
       {"--checkpoint-every", &train.checkpoint_steps,
        "Steps between checkpoints, besides each epoch's; 0 is off", kNotNegative},
       {"--checkpoint-minutes", &train.checkpoint_minutes, "Longest time without a checkpoint; 0 is off",
        kNotNegative},
       {"--checkpoint-hist", &train.checkpoints_kept, "Checkpoints to keep, besides the best", {1, 10000}},
       {"--time-limit", &flags.time_limit, "Save and stop after this many seconds, or H:MM:SS, or 90m, 4h"},
       {"--timeout",
        &flags.timeout_seconds,
        "Seconds to wait for another rank before ending the job",
        {.min = 1}},
       {"--sync-bn", &train.sync_bn, "Take batch norm's statistics over all ranks"},
       {"--grad-compression", &train.compress_gradients, "Exchange weight gradients as bf16"},
       {"--bucket-mb", &train.bucket_mb, "Largest gradient bucket", {1e-3, 1e5}}}};
}

std::vector<FlagGroup> all_flags(Flags& flags) {
  return {run_flags(flags),
          dataset_flags(flags.dataset, Splits::both),
          model_flags(flags),
          transfer_flags(flags.train),
          loss_flags(flags.train),
          flags.optimizer.group(),
          schedule_flags(flags.train.schedule),
          preprocessing_flags(flags.card),
          flags.augmentation.group(),
          loader_flags(flags.train.loader),
          flags.execution.group(),
          cluster_flags(flags)};
}

template <class T>
Json json_of(const T& value) {
  if constexpr (std::is_same_v<T, float>) {
    return Json::parse(fmt::format("{}", value));  // 0.9, and not its nearest float to 17 digits.
  } else if constexpr (requires { value.has_value(); }) {
    return value ? Json(*value) : Json();
  } else {
    return value;
  }
}

train::Settings settings_of(Flags& flags) {
  train::Settings settings;
  for (const FlagGroup& group : all_flags(flags)) {
    for (const Flag& flag : group.flags) {
      settings[key_of(flag)] =
          text_of(std::visit([](const auto* value) { return json_of(*value); }, flag.target));
    }
  }
  return settings;
}

// The defaults are those of --initial-checkpoint, or else suit the data and the model.
train::ModelCard card_of(const Flags& flags, const data::Dataset& dataset, Cluster& cluster) {
  const Model model = find_model(flags.train.card.model);
  const data::Preprocessing usual = dataset.train->raw_shape() ? data::default_preprocessing(*dataset.train)
                                                               : train::usual_preprocessing(model);
  train::ModelCard card =
      train::inherited_card(flags.train, cluster).value_or(train::ModelCard{.preprocessing = usual});
  card.model = model.name;
  card.classes = dataset.classes;
  flags.card.apply(card);

  card.options.zero_init_last = !flags.no_zero_init_last;
  if (!flags.conv_init.empty()) card.options.conv_init = kInits.at(flags.conv_init);
  if (!flags.dense_init.empty()) card.options.dense_init = kInits.at(flags.dense_init);
  if (flags.drop_rate) card.options.drop_rate = static_cast<float>(*flags.drop_rate);
  return card;
}

train::TrainOptions resolve(Flags& flags, const data::Dataset& dataset, Cluster& cluster) {
  train::TrainOptions options = flags.train;
  options.settings = settings_of(flags);
  const train::ModelCard& card = options.card = card_of(flags, dataset, cluster);

  data::LoaderOptions& loader = options.loader;
  loader.seed = flags.seed;
  loader.preprocessing = card.preprocessing;
  loader.augmentation = flags.augmentation.resolve(*dataset.train, card.preprocessing);
  for (int c = 0; c < 3; ++c)
    loader.augmentation.mean_color[c] = std::lround(255 * card.normalization.mean[c]);
  return options;
}

// Before the data's index is built, which can take minutes.
void check_early(const train::TrainOptions& train) {
  find_model(train.card.model);
  if (train.initial_checkpoint.empty() && (train.fine_tune || !train.warm_start.empty())) {
    throw UsageError(fmt::format("{} needs the weights to start from; name them with --initial-checkpoint",
                                 train.fine_tune ? "--fine-tune" : "--warm-start"));
  }
  if (train.schedule.kind == "multistep" && train.schedule.milestones.empty())
    throw UsageError("--sched multistep needs --decay-milestones");
  if (train.schedule.warmup_epochs > train.epochs)
    log::info("Note: --warmup-epochs {} outlasts --epochs {}", train.schedule.warmup_epochs, train.epochs);
}

int run_training(Flags& flags) {
  const train::StopRequest stop(flags.time_limit.empty() ? 0
                                                         : parse_duration(flags.time_limit, "--time-limit"));
  check_early(flags.train);
  flags.train.update = flags.optimizer.resolve();
  world().set_timeout(flags.timeout_seconds);
  const Execution execution = flags.execution.open();
  const data::Dataset dataset = data::open_dataset(flags.dataset);
  train::train(resolve(flags, dataset, execution.cluster), dataset, execution, stop);
  return 0;
}

}  // namespace

Command train_command() {
  const auto flags = std::make_shared<Flags>();
  return {
      .name = "train",
      .summary = "Train a classifier, or resume training one",
      .example = "mpirun -np 8 --bind-to none kiln train --model resnet50 --data imagenet/ --output runs/r50",
      .groups = all_flags(*flags),
      .run = [flags] { return run_training(*flags); },
      .reads_config = true,
      .built_in_configs = built_in_recipes(),
      .translate = translate_backbone_script,
      .notes = describe_backbone_script()};
}

}  // namespace kiln::cli
