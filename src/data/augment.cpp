#include "data/augment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>

namespace kiln::data {
namespace {

// Halves go to the even side, as in Python.
int rounded(double value) { return static_cast<int>(std::nearbyint(std::min(value, 1e9))); }

bool covers_a_tenth(Rect crop, const ObjectBox& box, Size image) {
  const auto share = [](double begin, double end, double crop_begin, double crop_end) {
    return end > begin ? std::max(std::min(end, crop_end) - std::max(begin, crop_begin), 0.0) / (end - begin)
                       : 0;
  };
  const double width = image.width;
  const double height = image.height;
  return share(box.left * width, box.right * width, crop.left, crop.right()) *
             share(box.top * height, box.bottom * height, crop.top, crop.bottom()) >=
         0.1;
}

void blend_with_grey(MutableView image, int grey, float factor) {
  const int count = image.row_bytes();
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    for (int i = 0; i < count; ++i) row[i] = blend(grey, row[i], factor);
  }
}

}  // namespace

std::optional<Rect> random_rect(Size image, Interval scale, Interval ratio, Random& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(image.area()) * random.uniform(scale.low, scale.high);
    const double aspect = std::exp(random.uniform(std::log(ratio.low), std::log(ratio.high)));
    const int width = rounded(std::sqrt(area * aspect));
    const int height = rounded(std::sqrt(area / aspect));
    if (width < 1 || height < 1 || width > image.width || height > image.height) continue;
    return random_place({width, height}, image, random);
  }
  return std::nullopt;
}

Rect random_place(Size part, Size image, Random& random) {
  return {static_cast<int>(random.below(image.width - part.width + 1)),
          static_cast<int>(random.below(image.height - part.height + 1)), part.width, part.height};
}

Rect random_crop(Size image, Interval scale, Interval ratio, Random& random) {
  if (const std::optional<Rect> crop = random_rect(image, scale, ratio, random)) return *crop;
  const int width = std::clamp(rounded(image.height * ratio.high), 1, image.width);
  const int height = std::clamp(rounded(image.width / ratio.low), 1, image.height);
  return {(image.width - width) / 2, (image.height - height) / 2, width, height};
}

Rect random_crop_of_object(Size image, std::span<const ObjectBox> boxes, Interval scale, Interval ratio,
                           Random& random) {
  constexpr std::array<ObjectBox, 1> kWholeImage{};
  if (boxes.empty()) boxes = kWholeImage;
  for (int attempt = 0; attempt < 100; ++attempt) {
    const double aspect = random.uniform(ratio.low, ratio.high);
    const auto height_at = [&](double share) {
      return std::sqrt(share * static_cast<double>(image.area()) / aspect);
    };
    const double least = std::ceil(height_at(scale.low));
    const double most =
        std::floor(std::min({height_at(scale.high), 1.0 * image.height, image.width / aspect}));
    if (least > most) continue;
    const auto height =
        static_cast<int>(least) + static_cast<int>(random.below(static_cast<int>(most - least) + 1));
    const int width = std::clamp(rounded(height * aspect), 1, image.width);
    const Rect crop = random_place({width, height}, image, random);
    if (std::ranges::any_of(boxes, [&](const ObjectBox& box) { return covers_a_tenth(crop, box, image); }))
      return crop;
  }
  return {0, 0, image.width, image.height};
}

std::optional<Color> padding_color(const Augmentation& augmentation) {
  if (augmentation.pad_by_reflection) return std::nullopt;
  return augmentation.pad_with_mean ? augmentation.mean_color : Color{};
}

ImagePlacement random_shift(int padding, bool flip, Random& random) {
  const auto draw = [&] { return static_cast<int>(random.below(2 * padding + 1)) - padding; };
  return {.right = draw(), .down = draw(), .flip = flip ? 1 : 0};
}

void place(ImageView from, MutableView to, const ImagePlacement& placement, std::optional<Color> background) {
  const int right = placement.right;
  const int down = placement.down;
  const bool flip = placement.flip != 0;
  if (!background) {
    for (int x = 0; x < to.width; ++x) {
      const int column = reflected(flip ? to.width - 1 - (x - right) : x - right, to.width);
      for (int y = 0; y < to.height; ++y)
        std::copy_n(from.at(column, reflected(y - down, to.height)), to.channels, to.at(x, y));
    }
    return;
  }
  const int width = to.width - std::abs(right);
  const int height = to.height - std::abs(down);
  paint(to, *background);
  if (width <= 0 || height <= 0) return;
  copy(from.crop({std::max(flip ? right : -right, 0), std::max(-down, 0), width, height}),
       to.crop({std::max(right, 0), std::max(down, 0), width, height}), flip);
}

void adjust_brightness(MutableView image, float factor) { blend_with_grey(image, 0, factor); }

void adjust_contrast(MutableView image, float factor) {
  int64_t total = 0;
  for (int y = 0; y < image.height; ++y) {
    const uint8_t* row = image.row(y);
    int sum = image.channels == 1 ? std::accumulate(row, row + image.width, 0) : 0;
    if (image.channels == 3) {
      for (int x = 0; x < image.width; ++x) sum += luma(row + 3 * x);
    }
    total += sum;
  }
  blend_with_grey(image, rounded(static_cast<double>(total) / static_cast<double>(image.size().area())),
                  factor);
}

void adjust_saturation(MutableView image, float factor) {
  if (image.channels == 1) return;
  const int count = image.row_bytes();
  std::vector<uint8_t> greys(count);  // One for each byte, so that the blend vectorises.
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    uint8_t* __restrict grey = greys.data();
    for (ptrdiff_t x = 0; x < count / 3; ++x)
      grey[3 * x] = grey[3 * x + 1] = grey[3 * x + 2] = luma(row + 3 * x);
    for (int i = 0; i < count; ++i) row[i] = blend(grey[i], row[i], factor);
  }
}

void jitter_colors(MutableView image, const ColorJitter& jitter, Random& random) {
  if (jitter.brightness == 0 && jitter.contrast == 0 && jitter.saturation == 0) return;
  std::array steps{std::pair(&adjust_brightness, jitter.brightness),
                   std::pair(&adjust_contrast, jitter.contrast),
                   std::pair(&adjust_saturation, jitter.saturation)};
  for (int64_t left = std::ssize(steps); left > 1; --left)
    std::swap(steps[left - 1], steps[random.below(left)]);
  for (const auto& [adjust, strength] : steps) {
    if (strength > 0)
      adjust(image, static_cast<float>(random.uniform(std::max(1 - strength, 0.0), 1 + strength)));
  }
}

}  // namespace kiln::data
