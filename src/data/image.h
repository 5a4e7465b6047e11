// Images of 8-bit interleaved pixels.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/augmentation.h"
#include "kiln/image.h"

namespace kiln::data {

/// Pixel storage that is reused from one image to the next.
class Image {
 public:
  /// Makes room for `shape`, whose pixels the caller then writes.
  MutableView reset(ImageShape shape);
  ImageView view() const { return ImageView::packed(bytes_.data(), shape_); }

 private:
  std::vector<uint8_t> bytes_;
  ImageShape shape_;
};

/// ITU-R 601 luma, rounded as Pillow does.
inline uint8_t luma(const uint8_t* rgb) {
  return (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;
}

/// Between views of one shape, mirrored left to right if `flip`.
void copy(ImageView from, MutableView to, bool flip = false);

/// Upside down, in place.
void flip_vertically(MutableView image);
/// Rows become columns.
void transpose(ImageView from, MutableView to);
/// From grey or RGB, with or without alpha, to grey or RGB. Alpha is dropped.
void convert_channels(ImageView from, MutableView to);

/// True too for an image without alpha.
bool is_opaque(ImageView image);

/// Lets mid-grey show through `colors`, wherever the last channel of `with_alpha` says so.
void lay_over_grey(ImageView with_alpha, MutableView colors);

/// A grey image takes the first value.
void paint(MutableView image, Color color);

/// The size of an image once its EXIF orientation (1 to 8) is applied.
Size upright_size(Size stored, int orientation);
void turn_upright(ImageView stored, int orientation, Image& upright);

}  // namespace kiln::data
