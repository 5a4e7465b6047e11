// Colour augmentation that leaves the range of uint8, and is therefore applied on the device.
#pragma once

#include <cstdint>

#include "kiln/host_device.h"
#include "kiln/ops.h"

namespace kiln {

/// An affine map of RGB levels, on the scale from 0 to 255. The default changes nothing.
struct ColorMap {
  float matrix[3][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
  float shift[3] = {};

  /// Channel `c` of a pixel of 1 or 3 `channels`. Grey is taken as R = G = B.
  KILN_HOST_DEVICE float operator()(const uint8_t* pixel, int channels, int c) const {
    float level = shift[c];
    for (int from = 0; from < 3; ++from) level += matrix[c][from] * pixel[from < channels ? from : 0];
    return level;
  }
};

/// `normalize_images`, after each sample's own ColorMap in `colors`. Nothing is clipped.
Tensor normalize_recolored(Tensor images, const Normalization& normalization, Tensor colors);

}  // namespace kiln
