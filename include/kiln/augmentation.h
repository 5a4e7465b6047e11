// What is done to an image on its way into a batch.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>

#include "kiln/data.h"
#include "kiln/image_size.h"

namespace kiln::data {

using Color = std::array<uint8_t, 3>;

/// From shares of 0 to 1.
inline Color color_of(const std::array<float, 3>& shares) {
  const auto level = [&](int c) { return static_cast<uint8_t>(std::lround(255 * shares[c])); };
  return {level(0), level(1), level(2)};
}

enum class Interpolation { bilinear, bicubic };

/// How evaluation fits an image to a frame of floor(size / crop_pct), before it takes the centre at `size`.
enum class CropMode {
  centre,  ///< It just covers the frame.
  squash,  ///< It fills the frame, whatever that does to its proportions.
  border,  ///< It just fits inside the frame. What it leaves bare is painted.
};

/// What becomes of transparent pixels.
enum class Alpha {
  grey,  ///< The image is laid over mid-grey, where dark and light drawings both show.
  drop,  ///< They keep the colour that is stored for them, as in timm.
};

/// What training, evaluation and prediction share, and a checkpoint therefore records.
struct Preprocessing {
  ImageSize size = 224;     ///< Of what the model sees.
  int channels = 3;         ///< 1 or 3, whatever the file holds.
  double crop_pct = 0.875;  ///< See CropMode.
  Interpolation interpolation = Interpolation::bilinear;
  bool exif = true;                  ///< Turn images upright by their EXIF orientation.
  int64_t max_pixels = 100'000'000;  ///< A larger image is refused from its header.
  CropMode crop_mode = CropMode::centre;
  Color border_color = {124, 116, 104};  ///< What normalises to zero.
  Alpha alpha = Alpha::grey;

  ImageShape shape() const { return {size.width, size.height, channels}; }
};

enum class Crop {
  resized,  ///< A random area and aspect ratio, scaled to size.
  boxes,    ///< Likewise, but drawn as TensorFlow does it, to show a part of some object.
  padded,   ///< Evaluation's view, shifted at random by up to `padding` pixels.
  centre,   ///< Evaluation's view.
  whole,    ///< Evaluation's view, shrunk a little and placed at random, so that none of it is lost.
};

struct Interval {
  double low = 0;
  double high = 0;

  bool operator==(const Interval&) const = default;
};

/// A resized crop's width over its height: near that of the samples, so that it is not stretched much.
inline Interval usual_ratio(ImageSize size) { return {3.0 / 4 * size.aspect(), 4.0 / 3 * size.aspect()}; }

/// Each factor is drawn from 1 - strength to 1 + strength.
struct ColorJitter {
  double brightness = 0;
  double contrast = 0;
  double saturation = 0;
};

struct Mixing {
  /// What shares one draw: the batch of a rank, two partners, or nothing.
  enum class Per { batch, pair, sample };

  double mixup_alpha = 0;           ///< Of the Beta distribution; 0 is off.
  double cutmix_alpha = 0;          ///< Likewise.
  double probability = 1;           ///< That a draw mixes at all.
  double cutmix_probability = 0.5;  ///< That it is by CutMix, when both are on.
  Per per = Per::batch;
  int epochs = 0;  ///< It stops after this many; 0 for never.

  bool enabled() const { return mixup_alpha > 0 || cutmix_alpha > 0; }
};

/// What random erasing draws.
struct ErasingNoise {
  bool is_normal = true;  ///< About the mean colour, and clipped to the levels. Else uniform over them.
  bool per_pixel = true;  ///< Else one colour for a rectangle.
  std::array<float, 3> deviation = {0.229F, 0.224F, 0.225F};  ///< As a share of 255 levels.
};

/// RandAugment or one of its kin.
class Policy;

struct Augmentation {
  Crop crop = Crop::resized;
  Interval scale = {0.08, 1.0};         ///< The resized crop's share of the image's area.
  Interval ratio = {3.0 / 4, 4.0 / 3};  ///< Its width over its height.
  int padding = 4;
  bool pad_with_mean = false;  ///< Else with black.
  double hflip = 0.5;
  ColorJitter jitter;
  double erase_probability = 0;
  bool erase_with_noise = true;  ///< Else with the mean colour.
  ErasingNoise noise;
  int erase_count = 1;  ///< The most rectangles in an image.
  Mixing mixing;
  Color mean_color = {124, 116, 104};  ///< What normalises to zero. Grey images use the first value.
  bool enabled = true;             ///< False under --no-aug, which turns off what a task adds of its own too.
  bool pad_by_reflection = false;  ///< In place of a colour.
  /// Whether `hflip` is drawn once for each image, whose flip then changes from each epoch to the next.
  bool alternates_flips = false;

  double vflip = 0;
  std::shared_ptr<const Policy> policy = {};
  double jitter_probability = 1;
  double grey_probability = 0;
  double blur_probability = 0;
  /// Of a resized crop and of the policy's warps. Left out, it is the preprocessing's.
  std::optional<Interpolation> interpolation = {};
  bool draws_interpolation = false;  ///< Either, each time, in place of that.
};

}  // namespace kiln::data
