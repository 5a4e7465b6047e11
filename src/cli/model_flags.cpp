#include "cli/model_flags.h"

#include <fmt/core.h>

#include <utility>

#include "base/console.h"
#include "cli/pretrained.h"
#include "data/warn.h"

namespace kiln::cli {
namespace {

std::array<float, 3> per_channel(const std::vector<double>& values, std::string_view flag) {
  if (values.size() != 1 && values.size() != 3)
    throw UsageError(fmt::format("{} takes one number or three", flag));
  const auto at = [&](size_t channel) { return static_cast<float>(values[channel % values.size()]); };
  return {at(0), at(1), at(2)};
}

void take_validation(ModelDescription& description) {
  description.preprocessing.size = description.validation_size();
  description.preprocessing.crop_pct =
      description.validation.crop_pct.value_or(description.preprocessing.crop_pct);
}

}  // namespace

FlagGroup DescriptionFlags::preprocessing_group() {
  FlagGroup group = preprocessing_.group();
  const FlagGroup own = given_.watched(
      {.flags = {
           {"--mean", &mean_, "Of each channel, or one for all [the checkpoint's, or the model's]", {0, 1}},
           {"--std", &deviation_, "Likewise the deviation", {1e-6, 1e6}}}});
  group.flags.insert(group.flags.end(), own.flags.begin(), own.flags.end());
  return group;
}

FlagGroup DescriptionFlags::model_group() {
  FlagGroup group{"Model ('kiln models NAME' shows which options a model has, and their defaults)",
                  options_.flags()};
  group.flags.push_back({"--bn-eps",
                         &bn_epsilon_,
                         "Added to batch norm's variance [the checkpoint's, or the model's]",
                         {1e-12, 1}});
  return group;
}

Flag DescriptionFlags::normalize_flag() {
  return {"--normalize",
          &normalize_,
          "By --mean and --std, by the training set's at each position, or by each image's own [channel]",
          {},
          {"channel", "position", "image"}};
}

void DescriptionFlags::apply(ModelDescription& description) const {
  using Per = Normalization::Per;
  const data::Preprocessing stored =
      std::exchange(description.preprocessing, preprocessing_.over(description.preprocessing));
  // An export must not keep test settings that would override the flags.
  if (description.preprocessing.size != stored.size || description.preprocessing.crop_pct != stored.crop_pct)
    description.validation = {};
  Normalization& normalization = description.normalization;
  if (!mean_.empty()) normalization.mean = per_channel(mean_, "--mean");
  if (!deviation_.empty()) normalization.deviation = per_channel(deviation_, "--std");
  if (!normalize_.empty()) {
    normalization.per = normalize_ == "position" ? Per::position
                        : normalize_ == "image"  ? Per::image
                                                 : Per::channel;
  } else if (!mean_.empty() || !deviation_.empty()) {
    normalization.per = Per::channel;
  }
  description.preprocessing.border_color = data::color_of(normalization.mean);
  description.bn_epsilon = static_cast<float>(bn_epsilon_.value_or(description.bn_epsilon));
  options_.apply(description.model, description.options);
}

void DescriptionFlags::warn_of_idle_flags(const ModelDescription& description, const Task& task) const {
  preprocessing_.warn_of_idle_flags(task);
  given_.warn_unless(description.normalization.per == Normalization::Per::channel, {"mean", "std"},
                     "on the normalisation, which is not by channel");
}

Flag CheckpointFlags::train_size_flag() {
  return {"--use-train-size", &use_train_size_,
          "Ignore the run's validation size, or test_input_size and test_crop_pct in timm's config.json"};
}

FlagGroup CheckpointFlags::model_group() {
  FlagGroup group = description_.model_group();
  group.flags.insert(
      group.flags.begin(),
      {{.names = "--checkpoint",
        .target = &options_.checkpoint,
        .help = "A .safetensors file, a timm folder, or a run's folder for its best checkpoint"},
       {"--model", &options_.model, "The model in a bare file of timm's, or for --pretrained"},
       pretrained_flag(is_pretrained_),
       {"--use-ema", &use_ema_, "Use the EMA of the weights [if it earned the best checkpoint its score]"},
       {"--no-ema", &no_ema_, "Use the live weights"}});
  return group;
}

Flag CheckpointFlags::class_names_flag() {
  return {"--class-map", &options_.class_file,
          "Text file with a name for each of the model's classes, in index order"};
}

train::TrainedModel CheckpointFlags::load(Cluster& cluster, Use use) const {
  if (path().empty() && (!is_pretrained_ || options_.model.empty()))
    throw UsageError("--checkpoint is required, or else --model with --pretrained");
  if (!path().empty() && is_pretrained_)
    throw UsageError("--checkpoint and --pretrained contradict each other");
  if (use_ema_ && no_ema_) throw UsageError("--use-ema and --no-ema contradict each other");
  train::TrainedModelOptions options = options_;
  options.shows_classes = use == Use::serving || !options.class_file.empty();
  if (is_pretrained_) options.checkpoint = fetch_pretrained(find_model(options.model), cluster);
  if (use_ema_ || no_ema_)
    options.which = use_ema_ ? train::WhichWeights::average : train::WhichWeights::live;
  options.adjust = [&](ModelDescription& description, Task& task, bool is_from_timm) {
    const bool has_validation = description.validation.size || description.validation.crop_pct;
    const bool tests =
        has_validation && !use_train_size_ && (use == Use::scoring || (use == Use::serving && !is_from_timm));
    if (use_train_size_ && !has_validation)
      data::warn_on_first_rank("--use-train-size has no effect, as the model has no other size for tests");
    const ImageSize trained = description.preprocessing.size;
    if (tests) take_validation(description);
    description_.options().check(description.model);
    description_.apply(description);
    require(description.normalization.per != Normalization::Per::position ||
                description.preprocessing.size == trained,
            "the model normalises per position, so keep the --img-size or --input-size of {}",
            to_string(trained));
    description_.warn_of_idle_flags(description, task);
    if (tests) {
      console::info("Input:  {} with --crop-pct {}; --use-train-size ignores the model's settings for tests",
                    to_string(description.preprocessing.size), description.preprocessing.crop_pct);
    }
    tasks_.apply(task, description.task);
  };
  return train::TrainedModel(options);
}

}  // namespace kiln::cli
