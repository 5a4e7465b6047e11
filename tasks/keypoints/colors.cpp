#include "tasks/keypoints/colors.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kiln::keypoints {
namespace {

using Rgb = std::array<double, 3>;

constexpr Rgb kGreyWeights{0.299, 0.587, 0.114};
// The principal components of ImageNet's colours: a column of the vectors for each value.
constexpr Rgb kEigenvalues{0.2141788, 0.01817699, 0.00341571};
constexpr std::array<Rgb, 3> kEigenvectors{{{-0.58752847, -0.69563484, 0.41340352},
                                            {-0.5832747, 0.00994535, -0.81221408},
                                            {-0.56089297, 0.71832671, 0.41158938}}};

double mean_grey(data::ImageView image) {
  double grey = 0;
  for (int c = 0; c < 3; ++c) {
    int64_t sum = 0;
    for (int y = 0; y < image.height; ++y) {
      for (int i = c % image.channels; i < image.row_bytes(); i += image.channels) sum += image.row(y)[i];
    }
    grey += kGreyWeights[c] * static_cast<double>(sum);
  }
  return grey / static_cast<double>(image.size().area());
}

// Blends the colour with a grey: `weights` times the original pixel, plus `level`.
struct Blend {
  double strength;
  Rgb weights = {};
  double level = 0;

  void apply(ColorMap& map, Random& random) const {
    const double kept = random.uniform(std::max(1 - strength, 0.0), 1 + strength);
    for (int c = 0; c < 3; ++c) {
      for (int from = 0; from < 3; ++from)
        map.matrix[c][from] = static_cast<float>(std::lerp(weights[from], map.matrix[c][from], kept));
      map.shift[c] = static_cast<float>(std::lerp(level, map.shift[c], kept));
    }
  }
};

}  // namespace

ColorMap random_colors(data::ImageView image, const data::ColorJitter& jitter, double lighting,
                       Random& random) {
  std::array blends{Blend{jitter.brightness},
                    Blend{jitter.contrast, {}, jitter.contrast > 0 ? mean_grey(image) : 0},
                    Blend{jitter.saturation, kGreyWeights}};
  ColorMap map;
  for (int left = 3; left > 0; --left) {
    std::swap(blends[random.below(left)], blends[left - 1]);
    blends[left - 1].apply(map, random);
  }
  for (int component = 0; component < 3; ++component) {
    const double amount = 255 * lighting * random.normal() * kEigenvalues[component];
    for (int c = 0; c < 3; ++c) map.shift[c] += static_cast<float>(amount * kEigenvectors[c][component]);
  }
  return map;
}

void apply_clipped(const ColorMap& colors, data::MutableView image) {
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      std::array<uint8_t, 3> before{};
      std::copy_n(image.at(x, y), image.channels, before.begin());
      for (int c = 0; c < image.channels; ++c)
        image.at(x, y)[c] = std::lround(std::clamp(colors(before.data(), image.channels, c), 0.0F, 255.0F));
    }
  }
}

}  // namespace kiln::keypoints
