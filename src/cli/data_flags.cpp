#include "cli/data_flags.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/input_choice.h"
#include "data/names.h"
#include "task/batches.h"

namespace kiln::cli {
namespace {

// A task makes its samples for some model, even where none will run.
Model usual_model(const std::string& task) {
  for (const std::string& name : model_names()) {
    if (Model model = find_model(name); model.task == task) return model;
  }
  return find_model(model_names().front());
}

}  // namespace

FlagGroup dataset_flags(data::DatasetOptions& options, Splits splits) {
  FlagGroup group{
      "Data",
      {{.names = "--data,--data-dir",
        .target = &options.data,
        .help = "Class folders, a list or CSV, TFRecord or tar shards, IDX, CIFAR or COCO files; may hold "
                "both splits",
        .required = true},
       {"--class-map", &options.class_file, "Text file with one class name a line, in index order"},
       {"--label-offset",
        &options.label_offset,
        "Number of the first class [1 in TFRecords, else 0]",
        {-1'000'000, 1'000'000}},
       {"--label-column", &options.label_column,
        "Header of a table's labels, or A,B,... for a column of each tag [label, class or the like]"},
       {"--data-as-is", &options.as_is,
        "Take each folder as a class and each row as a sample, with no doubts"},
       {"--image-root", &options.image_root,
        "Folder that a list's or COCO file's paths are relative to [near the file]"},
       {"--cache-dir", &options.cache_dir, "Folder for indexes and inflated shards [~/.cache/kiln]"}}};
  if (splits == Splits::both) {
    group.flags.insert(
        group.flags.begin() + 1,
        {{"--val-data", &options.val_data, "Validation data, in any format [the validation split of --data]"},
         {"--num-classes",
          &options.num_classes,
          "Number of classes [as many as the data has]",
          {1, 1'000'000}}});
  }
  return group;
}

FlagGroup dataset_argument(data::DatasetOptions& options) {
  options.allow_unlabelled = true;
  FlagGroup group = dataset_flags(options, Splits::both);
  group.flags[0].names += ",DATA";
  return group;
}

Flag workers_flag(int& workers) {
  return {"-j,--workers", &workers, "Input threads per rank; 0 is one per usable core, up to 16", {0, 1024}};
}

FlagGroup loader_flags(data::LoaderOptions& options) {
  FlagGroup group{
      "Loading",
      {workers_flag(options.workers),
       {"--cache-mb", &options.cache_mb, "Memory for keeping small images decoded", {0, 1'000'000}}}};
  if (options.mode == data::Mode::training) {
    group.flags.insert(group.flags.end(),
                       {{"--max-bad-share", &options.max_bad_share,
                         "Share of the training images that may be unreadable", kProbability},
                        {"--balanced-sampling", &options.order.is_balanced, "Draw every class equally often"},
                        {"--aug-repeats",
                         &options.order.repeats,
                         "Times that a global batch holds each of its images, augmented anew",
                         {0, 1024}}});
  }
  return group;
}

FlagGroup PreprocessingFlags::group() {
  return given_.watched(
      {"Preprocessing",
       {size_.side_flag("the model's input [the checkpoint's, the data's own, or the model's usual one]"),
        size_.shape_flag("the model's input, which then need not be square"),
        {"--in-chans", &channels_, "Channels of the model's input: 1 or 3", {1, 3}},
        {"--crop-pct", &crop_pct_, "Share of the scaled side that evaluation keeps", {0.05, 1}},
        {"--crop-mode",
         &crop_mode_,
         "Evaluation crops the image to the input, squashes it, or adds a border [the checkpoint's, or by "
         "the data]",
         {},
         data::kCropModes.all()},
        {"--interpolation", &interpolation_, "Resize filter", {}, data::kInterpolations.all()},
        {"--alpha",
         &alpha_,
         "Lay transparent images over mid-grey, or drop their alpha [the checkpoint's, or grey]",
         {},
         data::kAlphaRules.all()},
        {"--no-exif", &no_exif_, "Ignore EXIF orientation"},
        {"--max-pixels", &max_pixels_, "An image with more pixels counts as bad", {1, 500'000'000}}}});
}

std::optional<data::CropMode> PreprocessingFlags::crop_mode() const {
  return data::kCropModes.find(crop_mode_);
}

std::optional<data::Alpha> PreprocessingFlags::alpha() const { return data::kAlphaRules.find(alpha_); }

data::Preprocessing PreprocessingFlags::over(data::Preprocessing defaults) const {
  if (channels_ == 2) throw UsageError("--in-chans must be 1 or 3");
  return {.size = size_.size().value_or(defaults.size),
          .channels = channels_.value_or(size_.channels().value_or(defaults.channels)),
          .crop_pct = crop_pct_.value_or(defaults.crop_pct),
          .interpolation = data::kInterpolations.find(interpolation_).value_or(defaults.interpolation),
          .exif = defaults.exif && !no_exif_,
          .max_pixels = max_pixels_,
          .crop_mode = crop_mode().value_or(defaults.crop_mode),
          .border_color = defaults.border_color,
          .alpha = alpha().value_or(defaults.alpha)};
}

void PreprocessingFlags::warn_of_idle_flags(const Task& task) const {
  size_.warn_of_idle_flags(channels_);
  given_.warn_unless(task.crops_images(), {"crop-pct", "crop-mode"}, "on this task, which sees whole images");
}

data::Preprocessing PreprocessingFlags::for_decoding() const {
  given_.warn_unless(false, {"img-size", "input-size", "crop-pct", "crop-mode", "interpolation", "alpha"},
                     "on whether an image can be read");
  return over({});
}

std::vector<FlagGroup> TrainingInputFlags::groups(FlagGroup own) {
  own.flags.push_back({"--seed", &seed, "Seed of the order and the augmentation", {.min = 0}});
  own.flags.insert(own.flags.end(), {tasks->choice_flag(), tasks->multi_label_flag()});
  return joined({std::move(own), dataset_argument(dataset), preprocessing.group(), augmentation.group(),
                 loader_flags(loader)},
                tasks->groups());
}

TrainingInput TrainingInputFlags::open() const {
  const std::string name = tasks->name_for_data(dataset.data);
  std::unique_ptr<Task> task = tasks->make(name);
  data::Dataset opened = task->open(dataset);
  const data::Source& train = *opened.train;
  TaskSetup setup{.model = usual_model(name), .classes = opened.classes};
  data::Preprocessing usual = data::default_preprocessing(train);
  if (!train.raw_shape()) usual.size = setup.model.default_image_size * task->traits().image_scale;

  data::LoaderOptions options = loader;
  const data::Survey survey = data::survey(train, preprocessing.over(usual), loader.workers);
  options.preprocessing = preprocessing.over(suited_to(survey, usual, *task, preprocessing, augmentation));
  preprocessing.warn_of_idle_flags(*task);
  if (!task->crops_images()) options.preprocessing.crop_mode = data::CropMode::centre;
  options.augmentation = augmentation.resolve(train, options.preprocessing);
  options.batch_size = static_cast<int>(std::min<int64_t>(loader.batch_size, train.size()));
  options.seed = seed;

  setup.options.classes = std::max(static_cast<int>(opened.classes.size()), 1);
  setup.preprocessing = options.preprocessing;
  task->configure(std::move(setup));
  options = for_task(std::move(options), *task);
  return {std::move(task), std::move(opened), std::move(options)};
}

}  // namespace kiln::cli
