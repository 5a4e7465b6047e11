#include "data/transform.h"

#include <algorithm>
#include <cmath>

#include "data/augment.h"

namespace kiln::data {
namespace {

// One axis of a centre crop: the input pixels that it draws on, and where among them it lies.
struct CentreSpan {
  int first;
  int count;
  double start;
  double length;
};

// Scaling to `scaled` and then cropping equals resizing the crop's preimage, which spares the rest.
CentreSpan centre_span(int inputs, int64_t scaled, const Preprocessing& options) {
  const double scale = inputs / static_cast<double>(scaled);
  // Halves go to the even side, as in torchvision.
  const double start = std::nearbyint(static_cast<double>(scaled - options.size) / 2) * scale;
  const double length = options.size * scale;
  const double radius = filter_radius(options.interpolation, scale);
  const int first = std::max(static_cast<int>(start - radius), 0);
  const int end = std::min(static_cast<int>(start + length + radius) + 1, inputs);
  return {first, end - first, start - first, length};
}

// DCT scaling filters coarsely, so it leaves the last factor of two to the resize.
int dct_shrink(Rect crop, int size) {
  int shrink = 1;
  while (shrink < 8 && std::min(crop.width, crop.height) >= 4 * shrink * size) shrink *= 2;
  return shrink;
}

}  // namespace

void Transform::centre_crop(Decoder& image, MutableView to, bool flip) {
  const Size size = image.size();
  const auto scaled_shorter = static_cast<int64_t>(options_.size / options_.crop_pct);
  const int shorter = std::min(size.width, size.height);
  const CentreSpan x = centre_span(size.width, scaled_shorter * size.width / shorter, options_);
  const CentreSpan y = centre_span(size.height, scaled_shorter * size.height / shorter, options_);
  const ImageView pixels = image.decode({x.first, y.first, x.count, y.count}).view;
  resizer_.resize(pixels, {x.start, y.start, x.length, y.length}, to, flip);
}

void Transform::resized_crop(Decoder& image, Rect crop, MutableView to, bool flip) {
  const Window window = image.decode(crop, dct_shrink(crop, options_.size));
  resizer_.resize(window.view, window.box, to, flip);
}

void Transform::augment(Decoder& image, const Augmentation& augmentation, Random& random, MutableView to,
                        std::span<const ObjectBox> boxes) {
  const bool flip = random.chance(augmentation.hflip);
  switch (augmentation.crop) {
    case Crop::resized:
      resized_crop(image, random_crop(image.size(), augmentation.scale, augmentation.ratio, random), to,
                   flip);
      break;
    case Crop::boxes:
      resized_crop(image,
                   random_crop_of_object(image.size(), boxes, augmentation.scale, augmentation.ratio, random),
                   to, flip);
      break;
    case Crop::padded:
      centre_crop(image, scratch_.reset(to.shape()));
      random_shift(scratch_.view(), to, augmentation.padding,
                   augmentation.pad_with_mean ? augmentation.mean_color : Color{}, flip, random);
      break;
    case Crop::centre:
      centre_crop(image, to, flip);
      break;
  }
  jitter_colors(to, augmentation.jitter, random);
  random_erase(to, augmentation, random);
}

ImageView Transform::resized(Decoder& image, Size size) {
  const Rect whole{0, 0, image.size().width, image.size().height};
  const Window window = image.decode(whole, dct_shrink(whole, std::min(size.width, size.height)));
  resizer_.resize(window.view, window.box, scratch_.reset({size.width, size.height, options_.channels}));
  return scratch_.view();
}

}  // namespace kiln::data
