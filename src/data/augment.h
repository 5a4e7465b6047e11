// The random augmentations, each a function of its options and a stream of random numbers.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "data/image.h"
#include "kiln/augmentation.h"
#include "kiln/random.h"

namespace kiln::data {

/// A rectangle with a uniform share of the area and a log-uniform aspect ratio, if ten tries find one.
std::optional<Rect> random_rect(Size image, Interval scale, Interval ratio, Random& random);

/// Anywhere within the image.
Rect random_place(Size part, Size image, Random& random);

/// torchvision's RandomResizedCrop: ten tries, and then the largest central part of an allowed ratio.
Rect random_crop(Size image, Interval scale, Interval ratio, Random& random);

/// TensorFlow's distorted bounding box: 100 tries at a crop that covers a tenth of one of `boxes`, or of the
/// image if there are none, and then the whole image. The ratio and then the height are uniform.
Rect random_crop_of_object(Size image, std::span<const ObjectBox> boxes, Interval scale, Interval ratio,
                           Random& random);

/// What a padded crop shows beyond the image: a colour, or nothing for a reflection.
std::optional<Color> padding_color(const Augmentation& augmentation);

/// A move of up to `padding` pixels along each axis.
ImagePlacement random_shift(int padding, bool flip, Random& random);

/// Copies `from`, placed so, and fills what that leaves bare with the colour or with a reflection.
void place(ImageView from, MutableView to, const ImagePlacement& placement, std::optional<Color> background);

/// base + factor * (value - base), rounded down as in Pillow's Image.blend.
inline uint8_t blend(int base, int value, float factor) {
  const float exact = static_cast<float>(base) + factor * static_cast<float>(value - base);
  return static_cast<uint8_t>(std::clamp(static_cast<int>(exact), 0, 255));
}

/// Each is Pillow's ImageEnhance of the same name (Color for saturation); a factor of 1 changes nothing.
void adjust_brightness(MutableView image, float factor);
void adjust_contrast(MutableView image, float factor);
void adjust_saturation(MutableView image, float factor);

/// The three adjustments, in random order.
void jitter_colors(MutableView image, const ColorJitter& jitter, Random& random);

/// Overwrites 2% to a third of the image, shared between some rectangles (Zhong et al. 2020).
void random_erase(MutableView image, const Augmentation& options, Random& random);

}  // namespace kiln::data
