#include "cli/input_choice.h"

#include "base/console.h"
#include "data/names.h"
#include "data/warn.h"
#include "model/options.h"

namespace kiln::cli {
namespace {

void keep_whole_images(const data::Survey& survey, data::Preprocessing& defaults,
                       const PreprocessingFlags& flags, const AugmentationFlags& augmentation) {
  const std::optional<data::CropMode> asked = flags.crop_mode();
  if (asked == data::CropMode::centre) return;
  const std::string finding =
      fmt::format("{} of {} sampled images are wide or tall", survey.elongated, survey.images);
  // Crops that keep their proportions in training must not meet squashed images in evaluation.
  if (augmentation.ask_for_cuts()) {
    data::warn_on_first_rank(
        "{}, and the crops that --crop, --scale or --ratio ask for show little of each; without those flags "
        "they are kept whole",
        finding);
    return;
  }
  if (defaults.crop_mode == data::CropMode::centre) {
    defaults.crop_mode = data::CropMode::squash;
    defaults.crop_pct = 1;
  }
  const data::Preprocessing chosen = flags.over(defaults);
  console::info("Shape:  {}, so the run takes --crop-mode {} --crop-pct {}; --crop-mode center crops them",
                finding, data::kCropModes[chosen.crop_mode], chosen.crop_pct);
}

// Those of --initial-checkpoint, or else the usual ones for the model and the format of the data.
ModelDescription first_defaults(const RunInput& run) {
  ModelDescription from_scratch = train::usual_description(run.model);
  data::Preprocessing& usual = from_scratch.preprocessing;
  usual.size = usual.size * run.task.traits().image_scale;
  usual.alpha = data::Alpha::grey;
  if (run.dataset.train->raw_shape()) usual = data::default_preprocessing(*run.dataset.train);
  ModelDescription description = run.inherited.value_or(from_scratch);
  if (!train::share_a_head(description.task, run.task_name)) {  // Another task sees its images another way.
    description.preprocessing.size = usual.size;
    description.preprocessing.crop_pct = usual.crop_pct;
    description.preprocessing.crop_mode = usual.crop_mode;
  }
  description.validation = {};  // It was found for the weights as they were.
  // The weights may be another model's.
  std::erase_if(description.options.values,
                [&](const auto& entry) { return find_option(run.model, entry.first) == nullptr; });
  return description;
}

}  // namespace

data::Preprocessing suited_to(const data::Survey& survey, data::Preprocessing defaults, const Task& task,
                              const PreprocessingFlags& preprocessing,
                              const AugmentationFlags& augmentation) {
  if (survey.is_elongated() && task.crops_images())
    keep_whole_images(survey, defaults, preprocessing, augmentation);
  if (survey.transparent > 0 && !preprocessing.alpha()) {
    defaults.alpha = data::Alpha::grey;
    console::info("Alpha:  {} of {} sampled images have transparent pixels, so the run takes --alpha grey",
                  survey.transparent, survey.images);
  }
  return defaults;
}

ModelDescription choose_description(const RunInput& run, Cluster& cluster) {
  ModelDescription description = run.resumed ? *run.resumed : first_defaults(run);
  const data::ImageShape stored_shape =
      (run.inherited && !run.resumed ? *run.inherited : description).input_shape();
  const PreprocessingFlags& flags = run.flags.preprocessing();

  data::Survey survey;
  if (cluster.is_root() && !run.resumed)
    survey = data::survey(*run.dataset.train, flags.over(description.preprocessing), run.workers);
  cluster.broadcast(std::as_writable_bytes(std::span(&survey, 1)));
  description.preprocessing = suited_to(survey, description.preprocessing, run.task, flags, run.augmentation);

  description.task = run.task_name;
  description.model = run.model;
  description.classes = run.dataset.classes;
  run.flags.apply(description);
  run.flags.warn_of_idle_flags(description, run.task);
  if (!run.task.crops_images()) description.preprocessing.crop_mode = data::CropMode::centre;
  if (description.input_shape() != stored_shape) {  // They are then measured again.
    description.normalization.position_mean.clear();
    description.normalization.position_deviation.clear();
  }
  return description;
}

}  // namespace kiln::cli
