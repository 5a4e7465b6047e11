#pragma once

#include "kernels/common.h"
#include "kiln/batch.h"
#include "kiln/color_map.h"

namespace kiln::kernels {

/// Takes a grey level to its normalised value.
struct alignas(8) LevelMap {
  float scale;
  float shift;

  KILN_HOST_DEVICE float operator()(float level) const { return level * scale + shift; }
};

/// The map that gives each image a mean of 0 and a deviation of 1. Its sums are integers, and so exact.
struct MeasureImages {
  static constexpr const char* kName = "measure_images";
  int64_t batch;
  int64_t count;  ///< Values an image.
  const uint8_t* images;
  LevelMap* maps;

  KILN_HOST_DEVICE void finish(int64_t image, int64_t sum, int64_t sum_of_squares) const {
    const auto values = static_cast<double>(count);
    const double mean = static_cast<double>(sum) / values;
    // The floor keeps a blank image finite.
    const double scale =
        1 / sqrt(fmax(static_cast<double>(sum_of_squares) / values - mean * mean, 1 / values));
    maps[image] = {static_cast<float>(scale), static_cast<float>(-mean * scale)};
  }
};

/// Where an image's pixels go in a tensor that holds `side` x `side` of them in each of its own: space to
/// depth. A cell's pixels lie row by row, each in a slot of the channels. With a side of 1 nothing moves.
struct Cells {
  int side = 1;  ///< 1, 2 or 4.
  int height;
  int width;
  /// Zero pixels above the image, and to its left. Those past its other edges are zeros too.
  int top = 0;
  int left = 0;

  KILN_HOST_DEVICE int slots_per_row() const { return width * side * side; }
  KILN_HOST_DEVICE int image_row(int row, int slot) const {
    return side * row + (over_side(slot) & (side - 1)) - top;
  }
  KILN_HOST_DEVICE int image_column(int slot) const {
    return over_side(over_side(slot)) * side + (slot & (side - 1)) - left;
  }
  KILN_HOST_DEVICE int over_side(int count) const { return count >> (side / 2); }
};

/// The input kernel: recolours, normalises, mixes, pads and casts a batch of uint8 images in one pass.
/// A slot of y holds the mapped pixel for c < channels, and 0 up to `y_channels`.
struct NormalizeImages {
  static constexpr const char* kName = "normalize_images";
  static constexpr int kMaxChannels = 8;
  DType dtype;
  int64_t batch;
  int height;
  int width;
  int channels;
  int y_channels;
  Cells cells;
  LevelMap by_channel[3];       ///< Used if the next two are left out.
  const LevelMap* by_position;  ///< [height, width, channels]
  const LevelMap* by_image;
  const uint8_t* images;
  const ImageMix* mixes;   ///< May be left out.
  const ColorMap* colors;  ///< Likewise.
  void* y;

  KILN_HOST_DEVICE float level_of(int64_t image, const uint8_t* pixel, int c) const {
    return colors != nullptr ? colors[image](pixel, channels, c) : pixel[c];
  }

  /// Writes `count` channels of one slot in one row of cells.
  KILN_HOST_DEVICE void fill_slot(int64_t image, int cell_row, int slot, int count, float* values) const {
    const int row = cells.image_row(cell_row, slot);
    const int column = cells.image_column(slot);
    const bool inside = row >= 0 && row < height && column >= 0 && column < width;
    const ImageMix mix = mixes != nullptr ? mixes[image] : ImageMix{};
    const bool cut = column >= mix.left && column < mix.right && row >= mix.top && row < mix.bottom;
    const float share = cut ? 0 : mix.weight;
    const int64_t partner = share < 1 && mix.partner >= 0 && mix.partner < batch ? mix.partner : image;
    const int64_t position = inside ? (int64_t{row} * width + column) * channels : 0;
    const uint8_t* own = images + image * height * width * channels + position;
    const uint8_t* other = images + partner * height * width * channels + position;
    for (int c = 0; c < count; ++c) {
      if (c >= 3 || c >= channels || !inside) {
        values[c] = 0;
        continue;
      }
      const float own_level = level_of(image, own, c);
      const float other_level = level_of(partner, other, c);
      if (by_image != nullptr) {
        values[c] = share * by_image[image](own_level) + (1 - share) * by_image[partner](other_level);
      } else {
        const float level = share * own_level + (1 - share) * other_level;
        values[c] = by_position != nullptr ? by_position[position + c](level) : by_channel[c](level);
      }
    }
  }
};

void run(const MeasureImages& kernel);
void run(const NormalizeImages& kernel);

void enqueue(const MeasureImages& kernel, CudaStream stream);
void enqueue(const NormalizeImages& kernel, CudaStream stream);

}  // namespace kiln::kernels
