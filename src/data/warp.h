// Pillow's affine transforms, for the few shapes that augmentation needs. Unlike a resize they do not
// antialias.
#pragma once

#include "data/edits.h"

namespace kiln::data {

/// Takes pixel (x, y) from (x + offset + slope * y, y).
void slide_rows(MutableView image, double offset, double slope, const Sampling& sampling);

/// Anticlockwise about the centre.
void rotate(MutableView image, double degrees, const Sampling& sampling, Image& scratch);

/// Copies row `y` into `buffer`, with its end pixels `margin` times more. Returns where its own first pixel
/// is.
const uint8_t* padded_row(ImageView image, int y, int margin, std::vector<uint8_t>& buffer);

}  // namespace kiln::data
