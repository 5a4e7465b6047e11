#include "data/transform.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "data/augment.h"
#include "data/policy.h"

namespace kiln::data {
namespace {

// One axis of evaluation's view.
struct ViewSpan {
  double start;  // The part of the input that shows.
  double length;
  int first;  // The input pixels that the filter draws on for it.
  int count;
  int offset;  // The output pixels that it fills.
  int outputs;
};

// Scaling to `scaled` and then cropping equals resizing the crop's preimage, which spares the rest.
ViewSpan view_span(int inputs, int64_t scaled, int size, Interpolation interpolation) {
  const double scale = inputs / static_cast<double>(scaled);
  const auto outputs = static_cast<int>(std::min<int64_t>(scaled, size));
  // Halves go to the even side, as in torchvision.
  const double start = std::nearbyint(static_cast<double>(scaled - outputs) / 2) * scale;
  const double length = outputs * scale;
  const double radius = filter_radius(interpolation, scale);
  const int first = std::max(static_cast<int>(start - radius), 0);
  const int end = std::min(static_cast<int>(start + length + radius) + 1, inputs);
  return {start, length, first, end - first, (size - outputs) / 2, outputs};
}

// The width and height that the whole image is scaled to, rounded as in timm.
std::array<int64_t, 2> scaled_sides(Size image, const Preprocessing& options) {
  const auto width = static_cast<int64_t>(options.size.width / options.crop_pct);
  const auto height = static_cast<int64_t>(options.size.height / options.crop_pct);
  if (options.crop_mode == CropMode::squash) return {width, height};
  const bool covers = options.crop_mode == CropMode::centre;
  if (covers && width == height) {  // timm leaves this case to torchvision, which rounds down.
    const int shorter = std::min(image.width, image.height);
    return {width * image.width / shorter, height * image.height / shorter};
  }
  const double across = image.width / static_cast<double>(width);
  const double down = image.height / static_cast<double>(height);
  const double shrink = covers ? std::min(across, down) : std::max(across, down);
  const auto scaled = [&](int inputs) { return std::max<int64_t>(std::llrint(inputs / shrink), 1); };
  return {scaled(image.width), scaled(image.height)};
}

std::array<ViewSpan, 2> view_of(Size image, const Preprocessing& options) {
  const auto [width, height] = scaled_sides(image, options);
  return {view_span(image.width, width, options.size.width, options.interpolation),
          view_span(image.height, height, options.size.height, options.interpolation)};
}

// DCT scaling filters coarsely, so it leaves the last factor of two to the resize.
int dct_shrink(Rect crop, ImageSize size) {
  int shrink = 1;
  while (shrink < 8 && crop.width >= 4 * shrink * size.width && crop.height >= 4 * shrink * size.height)
    shrink *= 2;
  return shrink;
}

// What is certain takes no random number, so an option that is off leaves the draws of the others as they
// are.
bool happens(double probability, Random& random) {
  return probability == 1 || (probability > 0 && random.chance(probability));
}

}  // namespace

void Transform::centre_crop(Decoder& image, MutableView to, bool flip) {
  const auto [x, y] = view_of(image.size(), options_);
  const ImageView pixels = image.decode({x.first, y.first, x.count, y.count}).view;
  if (x.outputs < to.width || y.outputs < to.height) paint(to, options_.border_color);
  const int left = flip ? to.width - x.outputs - x.offset : x.offset;
  resizer_.resize(pixels, {x.start - x.first, y.start - y.first, x.length, y.length},
                  to.crop({left, y.offset, x.outputs, y.outputs}), flip);
}

void Transform::shrunk_view(Decoder& image, MutableView to, bool flip, Random& random) {
  constexpr double kLeastShare = 0.8;
  const auto [x, y] = view_of(image.size(), options_);
  const auto shrunk = [&](int outputs) {
    return static_cast<int>(std::lround(outputs * random.uniform(kLeastShare, 1)));
  };
  const Rect part = random_place({shrunk(x.outputs), shrunk(y.outputs)}, to.size(), random);
  paint(to, options_.border_color);
  resized_crop(image, {x.first, y.first, x.count, y.count}, to.crop(part), flip);
}

void Transform::resized_crop(Decoder& image, Rect crop, MutableView to, bool flip) {
  const Window window = image.decode(crop, dct_shrink(crop, options_.size));
  resizer_.resize(window.view, window.box, to, flip);
}

Interpolation Transform::interpolation_for(const Augmentation& augmentation, Random& random) const {
  if (!augmentation.draws_interpolation) return augmentation.interpolation.value_or(options_.interpolation);
  return random.chance(0.5) ? Interpolation::bilinear : Interpolation::bicubic;
}

void Transform::random_view(Decoder& image, const Augmentation& augmentation, Random& random, bool flip,
                            MutableView to, std::span<const ObjectBox> boxes) {
  const bool cuts = augmentation.crop == Crop::resized || augmentation.crop == Crop::boxes;
  if (cuts) resizer_.set_filter(interpolation_for(augmentation, random));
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
      place(scratch_.view(), to, random_shift(augmentation.padding, flip, random),
            padding_color(augmentation));
      break;
    case Crop::centre:
      centre_crop(image, to, flip);
      break;
    case Crop::whole:
      shrunk_view(image, to, flip, random);
      break;
  }
  if (happens(augmentation.vflip, random)) flip_vertically(to);
}

void Transform::distort(MutableView image, const Augmentation& augmentation, Random& random) {
  if (const Policy* policy = augmentation.policy.get()) {
    const Color fill = policy->fills_with_black() ? Color{} : augmentation.mean_color;
    for (const Edit& edit : policy->draw(image.size(), random))
      editor_.apply(edit, image, {interpolation_for(augmentation, random), fill});
  }
  if (happens(augmentation.jitter_probability, random)) jitter_colors(image, augmentation.jitter, random);
  if (happens(augmentation.grey_probability, random)) adjust_saturation(image, 0);
  if (happens(augmentation.blur_probability, random))
    editor_.apply({EditKind::blur, random.uniform(0.1, 2)}, image, {});
}

ImageView Transform::resized(Decoder& image, Size size) {
  const Rect whole{0, 0, image.size().width, image.size().height};
  const Window window = image.decode(whole, dct_shrink(whole, std::min(size.width, size.height)));
  resizer_.set_filter(options_.interpolation);
  resizer_.resize(window.view, window.box, scratch_.reset({size.width, size.height, options_.channels}));
  return scratch_.view();
}

}  // namespace kiln::data
