// What is done to an image on its way into a batch.
#pragma once

#include <array>
#include <cstdint>

#include "kiln/data.h"

namespace kiln::data {

enum class Interpolation { bilinear, bicubic };

/// What training, evaluation and prediction share, and a checkpoint therefore records.
struct Preprocessing {
  int size = 224;    ///< Of the square that the model sees.
  int channels = 3;  ///< 1 or 3, whatever the file holds.
  /// Evaluation scales the shorter side to floor(size / crop_pct) and takes the centre.
  double crop_pct = 0.875;
  Interpolation interpolation = Interpolation::bilinear;
  bool exif = true;                  ///< Turn images upright by their EXIF orientation.
  int64_t max_pixels = 100'000'000;  ///< A larger image is refused from its header.

  ImageShape shape() const { return {size, size, channels}; }
};

enum class Crop {
  resized,  ///< A random area and aspect ratio, scaled to size.
  boxes,    ///< Likewise, but drawn as TensorFlow does it, to show a part of some object.
  padded,   ///< Evaluation's view, shifted at random by up to `padding` pixels.
  centre,   ///< Evaluation's view.
};

struct Interval {
  double low = 0;
  double high = 0;

  bool operator==(const Interval&) const = default;
};

/// Each factor is drawn from 1 - strength to 1 + strength.
struct ColorJitter {
  double brightness = 0;
  double contrast = 0;
  double saturation = 0;
};

struct Mixing {
  double mixup_alpha = 0;           ///< Of the Beta distribution; 0 is off.
  double cutmix_alpha = 0;          ///< Likewise.
  double probability = 1;           ///< That a sample is mixed at all.
  double cutmix_probability = 0.5;  ///< That it is by CutMix, when both are on.

  bool enabled() const { return mixup_alpha > 0 || cutmix_alpha > 0; }
};

using Color = std::array<uint8_t, 3>;

struct Augmentation {
  Crop crop = Crop::resized;
  Interval scale = {0.08, 1.0};  ///< The resized crop's share of the image's area.
  Interval ratio = {3.0 / 4, 4.0 / 3};
  int padding = 4;
  bool pad_with_mean = false;  ///< Else with black.
  double hflip = 0.5;
  ColorJitter jitter;
  double erase_probability = 0;
  bool erase_with_noise = true;  ///< Else with the mean colour.
  Mixing mixing;
  Color mean_color = {124, 116, 104};  ///< What normalises to zero. Grey images use the first value.
  bool enabled = true;  ///< False under --no-aug, which turns off what a task adds of its own too.
};

}  // namespace kiln::data
