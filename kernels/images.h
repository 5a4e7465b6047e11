#pragma once

#include "kernels/common.h"
#include "kiln/batch.h"

namespace kiln::kernels {

/// The input kernel: mixes, normalises, pads and casts a batch of uint8 images in one pass.
/// y[n, row, column, c] = pixel * scale[c] + shift[c] for c < channels, and 0 up to `y_channels`.
struct NormalizeImages {
  static constexpr const char* kName = "normalize_images";
  static constexpr int kMaxChannels = 4;
  DType dtype;
  int64_t batch;
  int height;
  int width;
  int channels;
  int y_channels;
  float scale[kMaxChannels];
  float shift[kMaxChannels];
  const uint8_t* images;
  const ImageMix* mixes;  ///< May be left out.
  void* y;

  /// Writes `count` channels of one pixel.
  KILN_HOST_DEVICE void pixel(int64_t image, int row, int column, int count, float* values) const {
    const ImageMix mix = mixes != nullptr ? mixes[image] : ImageMix{};
    const bool cut = column >= mix.left && column < mix.right && row >= mix.top && row < mix.bottom;
    const float share = cut ? 0 : mix.weight;
    const uint8_t* own = images + ((image * height + row) * width + column) * channels;
    const uint8_t* other = share < 1 ? own + (mix.partner - image) * height * width * channels : own;
    for (int c = 0; c < count; ++c) {
      values[c] = c < channels ? (share * own[c] + (1 - share) * other[c]) * scale[c] + shift[c] : 0;
    }
  }
};

void enqueue(const NormalizeImages& kernel, CudaStream stream);

}  // namespace kiln::kernels
