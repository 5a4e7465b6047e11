#include "cli/augmentation_flags.h"

#include <fmt/core.h>

#include <algorithm>

#include "data/names.h"
#include "data/policy.h"

namespace kiln::cli {
namespace {

using data::Crop;
using data::Names;

constexpr Names<Crop, 5> kCrops{{"resized", "boxes", "pad", "none", "whole"}};
constexpr Names<data::Mixing::Per, 3> kMixingModes{{"batch", "pair", "elem"}};

std::vector<std::string> crop_choices() {
  std::vector<std::string> choices = kCrops.all();
  choices.insert(choices.begin(), "auto");
  return choices;
}

data::Interval interval(const std::vector<double>& ends, data::Interval usual, std::string_view flag) {
  if (ends.empty()) return usual;
  if (ends.size() != 2 || ends[0] > ends[1]) {
    throw UsageError(fmt::format("{} takes two numbers, the smaller first", flag));
  }
  return {ends[0], ends[1]};
}

data::ColorJitter color_jitter(const std::vector<double>& strengths) {
  if (strengths.size() == 1) return {strengths[0], strengths[0], strengths[0]};
  if (strengths.size() == 3) return {strengths[0], strengths[1], strengths[2]};
  throw UsageError("--color-jitter takes one number, or three: brightness, contrast and saturation");
}

}  // namespace

FlagGroup AugmentationFlags::group() {
  data::Mixing& mixing = options_.mixing;
  return given_.watched(
      {"Augmentation",
       {{"--no-aug", &no_aug_, "Train on evaluation's view, whatever the other flags say"},
        {"--crop",
         &crop_,
         "Random resized crop, one that shows an object's box, pad-and-crop, none, or the whole image shrunk "
         "at random; auto suits the data",
         {},
         crop_choices()},
        {"--scale", &scale_, "Least and most of the area that a resized crop takes [0.08 1]", {1e-6, 1}},
        {"--ratio",
         &ratio_,
         "Least and greatest width over height of a resized crop [0.75 1.33, times the input's]",
         {1e-3, 1e3}},
        {"--padding", &options_.padding, "Pixels that pad-and-crop adds on each side", {0, 4096}},
        {"--pad-fill", &pad_fill_, "What the padding shows", {}, {"black", "mean", "reflect"}},
        {"--hflip", &options_.hflip, "Probability of a horizontal flip", kProbability},
        {"--hflip-alternate", &options_.alternates_flips,
         "Draw each image's flip once, and reverse it every epoch"},
        {"--vflip", &options_.vflip, "Probability of a vertical flip", kProbability},
        {"--train-interpolation",
         &interpolation_,
         "Filter of a resized crop and of --aa [--interpolation]",
         {},
         {"bilinear", "bicubic", "random"}},
        {"--aa", &policy_,
         "RandAugment as rand-m9-mstd0.5-inc1, AutoAugment as original or v0, 3a, or TrivialAugment as "
         "ta_wide"},
        {"--color-jitter", &jitter_, "Strength, or three: brightness, contrast, saturation [0]", {0, 10}},
        {"--color-jitter-prob", &options_.jitter_probability, "Its probability", kProbability},
        {"--grayscale-prob", &options_.grey_probability, "Probability of turning an image grey",
         kProbability},
        {"--gaussian-blur-prob", &options_.blur_probability, "Probability of a blur of up to 2 pixels",
         kProbability},
        {"--reprob", &options_.erase_probability, "Probability of random erasing", kProbability},
        {"--remode",
         &erase_mode_,
         "Erase with noise, with one random colour or with the mean colour",
         {},
         {"pixel", "rand", "const"}},
        {"--recount", &options_.erase_count, "Most rectangles to erase in an image", {1, 1000}},
        {"--erase-noise",
         &erase_noise_,
         "Normal, by --mean and --std, or uniform over all levels",
         {},
         {"normal", "uniform"}},
        {"--mixup", &mixing.mixup_alpha, "Mixup's alpha; 0 is off", {0, 1000}},
        {"--cutmix", &mixing.cutmix_alpha, "CutMix's alpha; 0 is off", {0, 1000}},
        {"--mixup-mode", &mixing_mode_, "What shares one draw of the mixing", {}, kMixingModes.all()},
        {"--mixup-prob", &mixing.probability, "Probability of mixing, at each draw", kProbability},
        {"--mixup-off-epoch", &mixing.epochs, "Stop mixing after this many epochs; 0 is never", kNotNegative},
        {"--mixup-switch-prob", &mixing.cutmix_probability, "Probability of CutMix when both are on",
         kProbability}}});
}

std::shared_ptr<const data::Policy> AugmentationFlags::policy() const {
  if (data::is_no_policy(policy_)) return nullptr;
  try {
    return data::parse_policy(policy_);
  } catch (const Error& error) {
    throw UsageError(fmt::format("--aa {}: {}", policy_, error.what()));
  }
}

bool AugmentationFlags::ask_for_cuts() const {
  if (no_aug_) return false;
  return crop_ == "auto" ? !scale_.empty() || !ratio_.empty() : crop_ == "resized" || crop_ == "boxes";
}

Crop AugmentationFlags::crop_for(const data::Source& train, const data::Preprocessing& preprocessing) const {
  if (const std::optional<Crop> named = kCrops.find(crop_)) return *named;
  if (preprocessing.crop_mode != data::CropMode::centre && !ask_for_cuts()) return Crop::whole;
  // IDX and CIFAR images are too small to crop and scale up again.
  const std::optional<data::ImageShape> shape = train.raw_shape();
  const ImageSize size = preprocessing.size;
  const bool is_at_size = shape && std::min(shape->width - size.width, shape->height - size.height) == 0;
  return is_at_size ? Crop::padded : Crop::resized;
}

data::Augmentation AugmentationFlags::resolve(const data::Source& train,
                                              const data::Preprocessing& preprocessing,
                                              const Normalization& normalization) const {
  if (no_aug_) {
    given_.warn_of_all_but("no-aug");
    return {.crop = Crop::centre, .hflip = 0, .enabled = false};
  }
  data::Augmentation options = options_;
  options.crop = crop_for(train, preprocessing);
  options.scale = interval(scale_, options.scale, "--scale");
  options.ratio = interval(ratio_, data::usual_ratio(preprocessing.size), "--ratio");
  options.pad_with_mean = pad_fill_ == "mean";
  options.pad_by_reflection = pad_fill_ == "reflect";
  options.policy = policy();
  options.interpolation = data::kInterpolations.find(interpolation_);
  options.draws_interpolation = interpolation_ == "random";
  const bool jitters = data::leaves_jitter(policy_);
  given_.warn_unless(jitters || jitter_ == std::vector{0.0}, {"color-jitter", "color-jitter-prob"},
                     "with --aa, as in timm");
  if (jitters) options.jitter = color_jitter(jitter_);
  options.erase_with_noise = erase_mode_ != "const";
  options.noise = {.is_normal = erase_noise_ == "normal",
                   .per_pixel = erase_mode_ == "pixel",
                   .deviation = normalization.deviation};
  options.mixing.per = kMixingModes.parse("--mixup-mode", mixing_mode_);
  options.mean_color = data::color_of(normalization.mean);
  warn_of_idle_flags(options);
  return options;
}

void AugmentationFlags::warn_of_idle_flags(const data::Augmentation& options) const {
  const std::string with_crop = fmt::format("with --crop {}{}", kCrops[options.crop],
                                            crop_ == "auto" ? ", which is the default here" : "");
  given_.warn_unless(options.crop == Crop::resized || options.crop == Crop::boxes, {"scale", "ratio"},
                     with_crop);
  given_.warn_unless(options.policy || options.crop == Crop::resized || options.crop == Crop::boxes,
                     {"train-interpolation"}, with_crop);
  const bool pads = options.crop == Crop::padded;
  given_.warn_unless(pads, {"padding", "pad-fill"}, with_crop);
  given_.warn_unless(!pads || options.padding > 0, {"pad-fill"}, "with --padding 0");

  given_.warn_unless(options.hflip > 0, {"hflip-alternate"}, "with --hflip 0");

  given_.warn_unless(jitter_ != std::vector{0.0}, {"color-jitter-prob"}, "without --color-jitter");

  const bool erases = options.erase_probability > 0;
  given_.warn_unless(erases, {"remode", "recount", "erase-noise"}, "without --reprob");
  given_.warn_unless(!erases || options.erase_with_noise, {"erase-noise"}, "with --remode const");

  const data::Mixing& mixing = options.mixing;
  const bool has_both = mixing.mixup_alpha > 0 && mixing.cutmix_alpha > 0;
  given_.warn_unless(mixing.enabled(), {"mixup-mode", "mixup-prob", "mixup-off-epoch"},
                     "without --mixup or --cutmix");
  given_.warn_unless(has_both, {"mixup-switch-prob"}, "without both --mixup and --cutmix");
  given_.warn_unless(!mixing.enabled() || mixing.probability > 0, {"mixup", "cutmix", "mixup-mode"},
                     "with --mixup-prob 0");
  given_.warn_unless(!has_both || mixing.cutmix_probability < 1, {"mixup"}, "with --mixup-switch-prob 1");
  given_.warn_unless(!has_both || mixing.cutmix_probability > 0, {"cutmix"}, "with --mixup-switch-prob 0");
}

}  // namespace kiln::cli
