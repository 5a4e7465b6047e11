#include "train/train.h"

#include <cmath>

#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/duration.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "comm/world.h"

namespace kiln::cli {
namespace {

constexpr Range kFraction{0, 1};
constexpr Range kNotNegative{.min = 0};

struct Flags {
  train::TrainOptions train{.loader = {.batch_size = 128}};
  data::DatasetOptions dataset;
  PreprocessingFlags preprocessing;
  AugmentationFlags augmentation;
  ExecutionFlags execution;
  int64_t seed = 42;
  std::string optimizer = "nesterov";
  std::vector<double> mean{0.485, 0.456, 0.406};
  std::vector<double> deviation{0.229, 0.224, 0.225};
  std::string time_limit;
  double timeout_seconds = 600;
};

FlagGroup run_flags(Flags& flags) {
  train::TrainOptions& train = flags.train;
  return {"Run",
          {{.names = "--model", .target = &train.card.model, .help = "See 'kiln models'", .required = true},
           {.names = "--output",
            .target = &train.output,
            .help = "Folder of the run; one that holds a checkpoint is resumed",
            .required = true},
           {"--epochs", &train.epochs, "Passes over the training set", {1, 1'000'000}},
           {"-b,--batch-size", &train.loader.batch_size, "Images per rank", kBatchRange},
           {"--grad-accum-steps", &train.accumulation, "Batches to an update", {1, 65536}},
           {"--seed", &flags.seed, "Of the first weights, the order and the augmentation", kNotNegative},
           {"--initial-checkpoint", &train.initial_checkpoint, "Start from these weights"},
           {"--mean", &flags.mean, "Of each channel, or one for all, from 0 to 1 [ImageNet's]", kFraction},
           {"--std", &flags.deviation, "Likewise the deviation", {1e-6, 1e6}}}};
}

FlagGroup optimizer_flags(Flags& flags) {
  train::TrainOptions& train = flags.train;
  UpdateOptions& update = train.update;
  return {"Optimizer",
          {{"--opt", &flags.optimizer, "As in timm, sgd is nesterov", {}, {"nesterov", "sgd", "momentum"}},
           {"--momentum", &update.rule.momentum, "Of the optimizer", kFraction},
           {"--weight-decay", &update.weight_decay, "Of filters and matrices", kNotNegative},
           {"--decay-bn-bias", &update.decay_affine, "Decay batch norm's parameters and biases too"},
           {"--clip-grad", &update.max_norm, "Largest norm of the gradient; 0 is off", kNotNegative},
           {"--smoothing", &train.smoothing, "Label smoothing", kFraction},
           {"--loss-scale",
            &train.loss_scale,
            "A fixed scale, or 0 for a dynamic one [0 in fp16, else 1]",
            {0, 1e12}},
           {"--model-ema-decay", &update.average_decay, "Keep and validate an EMA of the weights; 0 is off",
            kFraction},
           {"--bn-momentum", &update.bn_momentum, "The batch's share in the running statistics", kFraction},
           {"--bn-eps", &train.card.bn_epsilon, "Added to batch norm's variance", {1e-12, 1}}}};
}

FlagGroup schedule_flags(train::TrainOptions& train) {
  train::ScheduleOptions& schedule = train.schedule;
  return {
      "Schedule",
      {{"--lr", &train.lr, "Peak learning rate, used as given [from --lr-base]", {0, 1e30}},
       {"--lr-base", &train.lr_base, "Peak learning rate for each 256 images of the global batch", {0, 1e30}},
       {"--sched", &schedule.kind, "What follows the warm-up", {}, {"cosine", "step", "constant"}},
       {"--warmup-epochs", &schedule.warmup_epochs, "Length of the linear warm-up", kNotNegative},
       {"--warmup-lr", &schedule.warmup_lr, "Where it starts", kNotNegative},
       {"--min-lr", &schedule.min_lr, "Where the cosine ends", kNotNegative},
       {"--decay-epochs", &schedule.decay_epochs, "Between the steps of --sched step", {.min = 1e-6}},
       {"--decay-rate", &schedule.decay_rate, "Factor at each of them", kFraction}}};
}

FlagGroup cluster_flags(Flags& flags) {
  train::TrainOptions& train = flags.train;
  return {
      "Checkpoints and clusters",
      {{"--resume", &train.resume, "Continue from this checkpoint [the newest in --output]"},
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
          optimizer_flags(flags),
          schedule_flags(flags.train),
          flags.preprocessing.group(),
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

std::array<float, 3> per_channel(const std::vector<double>& values, std::string_view flag) {
  if (values.size() != 1 && values.size() != 3)
    throw UsageError(fmt::format("{} takes one number or three", flag));
  const auto at = [&](size_t channel) { return static_cast<float>(values[channel % values.size()]); };
  return {at(0), at(1), at(2)};
}

train::TrainOptions resolve(Flags& flags, const data::Dataset& dataset) {
  train::TrainOptions options = flags.train;
  options.settings = settings_of(flags);
  options.update.rule.nesterov = flags.optimizer != "momentum";

  data::Preprocessing usual = data::default_preprocessing(*dataset.train);
  const int model_size = find_model(options.card.model).default_image_size;
  if (!dataset.train->raw_shape() && model_size != usual.size) usual = {.size = model_size, .crop_pct = 1};
  train::ModelCard& card = options.card;
  card.classes = dataset.classes;
  card.preprocessing = flags.preprocessing.over(usual);
  card.normalization = {per_channel(flags.mean, "--mean"), per_channel(flags.deviation, "--std")};

  data::LoaderOptions& loader = options.loader;
  loader.seed = flags.seed;
  loader.preprocessing = card.preprocessing;
  loader.augmentation = flags.augmentation.resolve(*dataset.train, card.preprocessing);
  for (int c = 0; c < 3; ++c)
    loader.augmentation.mean_color[c] = std::lround(255 * card.normalization.mean[c]);
  return options;
}

int run_training(Flags& flags) {
  const train::StopRequest stop(flags.time_limit.empty() ? 0
                                                         : parse_duration(flags.time_limit, "--time-limit"));
  find_model(flags.train.card.model);  // A misspelt name should not have to wait for the data's index.
  world().set_timeout(flags.timeout_seconds);
  const Execution execution = flags.execution.open();
  const data::Dataset dataset = data::open_dataset(flags.dataset);
  train::train(resolve(flags, dataset), dataset, execution, stop);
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
      .reads_config = true};
}

}  // namespace kiln::cli
