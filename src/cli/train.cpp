#include "train/train.h"

#include "base/console.h"
#include "cli/backbone_script.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/duration.h"
#include "cli/execution_flags.h"
#include "cli/fine_tuning_flags.h"
#include "cli/input_choice.h"
#include "cli/model_flags.h"
#include "cli/optimizer_flags.h"
#include "cli/pretrained.h"
#include "cli/recipes.h"
#include "cli/schedule_flags.h"
#include "cli/timm_script.h"
#include "cli/validation_flags.h"
#include "data/warn.h"
#include "train/start.h"

namespace kiln::cli {
namespace {

struct TrainFlags {
  train::TrainOptions train{.loader = {.batch_size = 128}};
  data::DatasetOptions dataset;
  DescriptionFlags description{OptionFlags::Kinds::all};
  SizeFlags validation_size{"val-"};
  TaskFlags tasks{TaskFlags::Kinds::model_and_training};
  AugmentationFlags augmentation;
  ExecutionFlags execution;
  int64_t seed = 42;
  bool is_pretrained = false;
  Offers offers;
  ValidationFlags validation{offers};
  TimmScript timm{offers};
  OptimizerFlags optimizer;
  ScheduleFlags schedule;
  FineTuningFlags fine_tuning{offers};
  std::string time_limit;
  std::optional<train::StopRequest> stop;
  std::optional<ModelDescription> resumed_description;
  train::Settings resumed_settings;
};

FlagGroup run_flags(TrainFlags& flags) {
  train::TrainOptions& train = flags.train;
  return {"Run",
          {{.names = "--model",
            .target = &train.description.model.name,
            .help = "See 'kiln models'",
            .required = true},
           flags.tasks.choice_flag(),
           flags.tasks.multi_label_flag(),
           {.names = "--output",
            .target = &train.output,
            .help = "Folder of the run; one that holds a checkpoint is resumed, with its own flags",
            .required = true},
           {"--epochs", &train.epochs, "Passes over the training set", {1, 1'000'000}},
           {"--epoch-size", &train.epoch_size, "Images to an epoch [those of the training set]", {.min = 1}},
           {"--val-every,--val-interval",
            &train.validation_interval,
            "Epochs between validations",
            {1, 1'000'000}},
           {"--eval-metric", &train.eval_metric,
            "The score that picks the best epoch, such as loss or macro_f1 [the task's; balanced_accuracy on "
            "skewed data]"},
           {"--patience", &train.patience, "Stop after this many epochs without a better score; 0 is off",
            kNotNegative},
           {"-b,--batch-size", &train.loader.batch_size, "Images per rank", kBatchRange},
           {"--grad-accum-steps", &train.accumulation, "Batches to an update", {1, 65536}},
           {"--seed", &flags.seed, "Of the first weights, the order and the augmentation", kNotNegative}}};
}

FlagGroup data_flags(TrainFlags& flags) {
  FlagGroup group = dataset_flags(flags.dataset, Splits::both);
  group.flags[0].names = "--data";  // Its other name is timm's.
  std::ranges::move(flags.validation.flags(), std::back_inserter(group.flags));
  return group;
}

FlagGroup loading_flags(train::TrainOptions& train) {
  FlagGroup group = loader_flags(train.loader);
  group.flags.push_back(
      {"--data-on-device",
       &train.data_on_device,
       "Keep the training images on the device, and augment there; auto is a small set on a GPU",
       {},
       {"auto", "always", "never"}});
  return group;
}

FlagGroup transfer_flags(TrainFlags& flags) {
  train::TrainOptions& train = flags.train;
  return {"Warm start and fine-tuning",
          {pretrained_flag(flags.is_pretrained),
           {"--initial-checkpoint,--pretrained-path", &train.initial_checkpoint,
            "Start from these weights, kiln's or timm's, and take their preprocessing"},
           {"--warm-start", &train.warm_start, "Take only the tensors whose names match this regex"},
           {"--fine-tune", &train.fine_tune,
            "Start with a new head, even for as many classes as the old one had"},
           {"--freeze", &train.freeze, "Leave alone the tensors whose names match this regex"},
           {"--layer-decay",
            &train.layer_decay.factor,
            "Each layer's rate over that of the next, from the head down",
            {1e-3, 1}},
           {"--layer-decay-min-scale", &train.layer_decay.least_scale,
            "The least factor that this gives a layer", kProbability}}};
}

FlagGroup preprocessing_flags(TrainFlags& flags) {
  FlagGroup group = flags.description.preprocessing_group();
  group.flags.insert(
      group.flags.end(),
      {flags.validation_size.side_flag("the input in validation and 'kiln eval' [as in training]"),
       flags.validation_size.shape_flag("the same"),
       flags.description.normalize_flag(),
       {"--grow-from",
        &flags.train.growth.first_height,
        "Start training at this height, and grow to the input's in steps",
        {1, 8192}},
       {"--grow-until",
        &flags.train.growth.share,
        "The share of the epochs after which the size is full",
        {0, 0.99}}});
  return group;
}

FlagGroup optimizer_flags(TrainFlags& flags) {
  FlagGroup group = flags.optimizer.group();
  group.flags.push_back({"--loss-scale",
                         &flags.train.loss_scale,
                         "A fixed scale, or 0 for a dynamic one [0 in fp16, else 1]",
                         {0, 1e12}});
  return group;
}

FlagGroup cluster_flags(TrainFlags& flags) {
  train::TrainOptions& train = flags.train;
  return {
      "Checkpoints and clusters",
      {{"--resume", &train.resume, "Continue from this checkpoint or run [the newest in --output]"},
       {"--checkpoint-every,--recovery-interval", &train.checkpoint_steps,
        "Steps between checkpoints, besides each epoch's; 0 is off", kNotNegative},
       {"--checkpoint-minutes", &train.checkpoint_minutes, "Longest time without a checkpoint; 0 is off",
        kNotNegative},
       {"--checkpoint-hist", &train.checkpoints_kept, "Checkpoints to keep, besides the best", {1, 10000}},
       {"--time-limit", &flags.time_limit, "Save and stop after this many seconds, or H:MM:SS, or 90m, 4h"},
       {"--sync-bn", &train.sync_bn, "Take batch norm's statistics over all ranks"},
       {"--grad-compression", &train.compress_gradients, "Exchange weight gradients as bf16"},
       {"--bucket-mb", &train.bucket_mb, "Largest gradient bucket", {1e-3, 1e5}}}};
}

FlagGroup logging_flags(train::TrainOptions& train) {
  return {"Logging",
          {{"--log-interval", &train.log_interval, "Steps between TensorBoard's step/ figures; 0 is off",
            kNotNegative},
           {"--histogram-interval", &train.histogram_interval,
            "Steps between histograms of the weights and gradients; 0 is off", kNotNegative},
           {"--tensor-interval", &train.tensor_interval,
            "Steps between each tensor's update-to-weight ratio and gradient norm; 0 is off", kNotNegative},
           {"--no-monitor", &train.no_monitor, "Write neither tensorboard/ nor report.html"}}};
}

std::vector<FlagGroup> all_flags(TrainFlags& flags) {
  return {run_flags(flags),           data_flags(flags),          flags.description.model_group(),
          transfer_flags(flags),      flags.fine_tuning.group(),  optimizer_flags(flags),
          flags.schedule.group(),     preprocessing_flags(flags), flags.augmentation.group(),
          loading_flags(flags.train), flags.execution.group(),    logging_flags(flags.train),
          cluster_flags(flags)};
}

// Of the run's own task, and not of the others.
train::Settings settings_of(TrainFlags& flags) {
  train::Settings settings = train::settings_of(flags.tasks.flags_of(*flags.train.task));
  for (const FlagGroup& group : all_flags(flags)) settings.merge(train::settings_of(group.flags));
  settings["task"] =
      fmt::format("\"{}\"", flags.tasks.name_for(find_model(flags.train.description.model.name)));
  return settings;
}

std::unique_ptr<Task> task_of(const TrainFlags& flags, const std::optional<ModelDescription>& inherited) {
  const std::string name = flags.tasks.name_for(find_model(flags.train.description.model.name));
  std::unique_ptr<Task> task =
      inherited && inherited->task == name ? train::make_described_task(*inherited) : make_task(name);
  flags.tasks.apply(*task, name);
  return task;
}

ModelDescription description_of(const TrainFlags& flags, const data::Dataset& dataset,
                                const std::optional<ModelDescription>& inherited) {
  const Model model = find_model(flags.train.description.model.name);
  return choose_description({.model = model,
                             .task = *flags.train.task,
                             .task_name = flags.tasks.name_for(model),
                             .dataset = dataset,
                             .flags = flags.description,
                             .augmentation = flags.augmentation,
                             .workers = flags.train.loader.workers,
                             .inherited = inherited,
                             .resumed = flags.resumed_description},
                            world());
}

ValidationView validation_view(const SizeFlags& flags, const data::Preprocessing& training) {
  flags.warn_of_idle_flags();
  if (const int channels = flags.channels().value_or(training.channels); channels != training.channels) {
    throw UsageError(fmt::format("--val-input-size has {} channel(s), and the model takes {}", channels,
                                 training.channels));
  }
  return flags.size() == training.size ? ValidationView() : ValidationView{.size = flags.size()};
}

train::TrainOptions resolve(TrainFlags& flags, const data::Dataset& dataset,
                            const std::optional<ModelDescription>& inherited, int ranks) {
  train::TrainOptions options = flags.train;
  ModelDescription& description = options.description = description_of(flags, dataset, inherited);
  description.validation = validation_view(flags.validation_size, description.preprocessing);

  data::LoaderOptions& loader = options.loader;
  loader.seed = options.schedule.seed = flags.seed;
  loader.preprocessing = description.preprocessing;
  loader.augmentation =
      flags.augmentation.resolve(*dataset.train, description.preprocessing, description.normalization);
  flags.fine_tuning.choose_input(options, dataset.train->size(), ranks);
  options.settings = settings_of(flags);
  options.epochs = flags.schedule.run_epochs(options.epochs);
  return options;
}

// Scans leave a run's folder out, so one that held a class or a split would take its images with it.
void check_output_is_no_data(const TrainFlags& flags) {
  namespace fs = std::filesystem;
  const fs::path output = fs::weakly_canonical(flags.train.output);
  if (!fs::is_directory(output) || fs::is_empty(output) || fs::exists(output / ".lock")) return;
  for (const std::string& data : {flags.dataset.data, flags.dataset.val_data}) {
    const std::string below = data.empty() ? "" : fs::relative(output, data).string();
    if (!below.empty() && below != "." && !below.starts_with(".."))
      throw UsageError(fmt::format("--output {} is a part of {}; give the run a folder of its own",
                                   flags.train.output, data));
  }
}

// Before the data's index is built, which can take minutes.
void check_early(const TrainFlags& flags) {
  const train::TrainOptions& train = flags.train;
  const Model model = find_model(train.description.model.name);
  flags.description.options().check(model);
  flags.augmentation.check();
  if (flags.is_pretrained) repository_of(model);
  if (train.initial_checkpoint.empty() && !flags.is_pretrained &&
      (train.fine_tune || !train.warm_start.empty())) {
    throw UsageError(fmt::format("{} needs the weights to start from; name them with --initial-checkpoint",
                                 train.fine_tune ? "--fine-tune" : "--warm-start"));
  }
}

// A command that continues a run need only give the flags that it changes.
train::Settings inherit(TrainFlags& flags) {
  flags.stop.emplace(flags.time_limit.empty() ? 0 : parse_duration(flags.time_limit, "--time-limit"));
  if (flags.train.output.empty()) return {};
  std::optional<train::StoredRun> run =
      train::stored_run(flags.train.output, flags.train.resume, flags.execution.join());
  if (!run) return {};
  flags.resumed_description = std::move(run->description);
  flags.optimizer.keep_hyperparameters_of(run->settings);
  return flags.resumed_settings = std::move(run->settings);
}

data::Dataset open_data(TrainFlags& flags, int ranks) {
  Task& task = *flags.train.task;
  data::DatasetOptions options = flags.dataset;
  options.holds_out = flags.validation.holds_out();
  if (options.holds_out && task.as<OwnFormat>() != nullptr)
    throw UsageError("--val-fraction cannot split this task's own format; name a --val-data");
  data::Dataset dataset = task.open(options);
  const int64_t batch = flags.fine_tuning.chooses_batch() ? 1 : flags.train.loader.batch_size;
  flags.validation.split(dataset, task, !flags.resumed_description, batch * ranks * flags.train.accumulation);
  if (!flags.resumed_description) flags.validation.choose_metric(dataset, task);
  return dataset;
}

// From here on, --pretrained is an --initial-checkpoint like any other. A resumed run has stored that one.
void find_first_weights(TrainFlags& flags, Cluster& cluster) {
  std::string& checkpoint = flags.train.initial_checkpoint;
  const Model model = find_model(flags.train.description.model.name);
  if (flags.resumed_description) {
    const bool has_other_tag = !model.tag.empty() && checkpoint.find("models--timm--") != std::string::npos &&
                               checkpoint.find('.' + model.tag + '/') == std::string::npos;
    if (!flags.is_pretrained || (!checkpoint.empty() && !has_other_tag)) return;
    throw UsageError(fmt::format(
        "the run in {} began {}; choose another --output", flags.train.output,
        has_other_tag ? "from other weights than those of this --model" : "without --pretrained"));
  }
  if (flags.is_pretrained && checkpoint.empty()) checkpoint = fetch_pretrained(model, cluster);
  if (!model.tag.empty() && checkpoint.empty())
    data::warn_on_first_rank(
        "the tag in --model {} loads no weights, so this run starts from scratch; see --pretrained",
        flags.train.description.model.name);
}

// A resumed run compares the flags that it stored, and an earlier version stored fewer.
void tell_new_flags(const TrainFlags& flags, const train::Settings& settings) {
  if (!flags.resumed_description) return;
  for (const auto& [key, value] :
       train::comparable_settings(flags.offers.given_by(Flag::Origin::command_line))) {
    if (settings.contains(key) && !flags.resumed_settings.contains(key))
      console::info("Changed: --{} was not set, and is now {}", key, value);
  }
}

void warn_of_idle_flags(const Offers& offers) {
  for (const auto& [idle, needed] : {std::pair{"grow-until", "grow-from"},
                                     {"layer-decay-min-scale", "layer-decay"},
                                     {"lr-noise-pct", "lr-noise"}}) {
    if (offers.origin_of(idle) == Flag::Origin::command_line && !offers.is_given(needed))
      data::warn_on_first_rank("--{} has no effect without --{}", idle, needed);
  }
}

int run_training(TrainFlags& flags) {
  check_early(flags);
  check_output_is_no_data(flags);
  flags.timm.apply();
  warn_of_idle_flags(flags.offers);
  const Execution execution = flags.execution.open();
  find_first_weights(flags, execution.cluster);
  const std::optional<ModelDescription> inherited =
      flags.resumed_description ? flags.resumed_description
                                : train::inherited_description(flags.train, execution.cluster);
  flags.train.task = task_of(flags, inherited);
  if (!flags.resumed_description) flags.timm.offer_defaults(flags.train);
  flags.train.fine_tuning = flags.fine_tuning.choose_update(flags.train, execution.cluster);
  flags.train.update = flags.optimizer.resolve();
  flags.train.schedule = flags.schedule.resolve(flags.train.update.rule, flags.train.epochs);
  const data::Dataset dataset = open_data(flags, execution.cluster.size());
  if (!flags.resumed_description && inherited && flags.validation.holds_out() &&
      inherited->classes == dataset.classes)
    console::info(
        "Note: the first weights know these classes. If they trained on images that are now held out, "
        "the validation score is too good");
  const train::TrainOptions options = resolve(flags, dataset, inherited, execution.cluster.size());
  tell_new_flags(flags, options.settings);
  train::train(options, dataset, execution, flags.stop.value());
  return 0;
}

}  // namespace

Command train_command() {
  const auto flags = std::make_shared<TrainFlags>();
  return {
      .name = "train",
      .summary = "Train a model, or resume training one",
      .example = "mpirun -np 8 --bind-to none kiln train --model resnet50 --data imagenet/ --output runs/r50",
      .groups = flags->offers.watched(
          joined(joined(all_flags(*flags), flags->tasks.groups()), flags->timm.groups())),
      .run = [flags] { return run_training(*flags); },
      .reads_config = true,
      .built_in_configs = built_in_recipes(),
      .translate =
          [](std::vector<std::string> words) {
            respell_timm_words(words);
            return translate_backbone_script(words);
          },
      .notes = describe_backbone_script(),
      .inherited = [flags] { return inherit(*flags); },
      .check =
          [flags] {
            check_early(*flags);
            flags->optimizer.resolve();
          },
      .amend = [flags] { return flags->timm.amend(); },
      .equivalents = timm_equivalents()};
}

}  // namespace kiln::cli
