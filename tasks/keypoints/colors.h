#pragma once

#include "kiln/color_map.h"
#include "kiln/sample.h"

namespace kiln::keypoints {

/// Brightness, contrast and saturation in a random order, then AlexNet's lighting noise with the deviation
/// `lighting`. All are relative to the greys of `image` as it is, so together they are one affine map.
ColorMap random_colors(data::ImageView image, const data::ColorJitter& jitter, double lighting,
                       Random& random);

/// What the model will see, as far as uint8 can show it.
void apply_clipped(const ColorMap& colors, data::MutableView image);

}  // namespace kiln::keypoints
