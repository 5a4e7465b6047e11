#pragma once

#include <array>
#include <optional>

#include "kiln/batch.h"
#include "kiln/tensor.h"

namespace kiln {

/// A sample of the uint8 `images` for each ImagePlacement. What a move leaves bare is `fill`, or else a
/// reflection.
Tensor place_images(Tensor images, Tensor placements, std::optional<std::array<uint8_t, 3>> fill);

/// Every image, placed alike, with reflections.
Tensor place_images(Tensor images, ImagePlacement placement);

}  // namespace kiln
