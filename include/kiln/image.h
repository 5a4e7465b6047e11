// Views of 8-bit interleaved pixels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/data.h"

namespace kiln::data {

struct Rect {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;

  int right() const { return left + width; }
  int bottom() const { return top + height; }
};

/// A rectangle whose edges may fall between pixels.
struct Box {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;
};

template <class Byte>
struct BasicView {
  Byte* pixels = nullptr;
  int width = 0;
  int height = 0;
  int channels = 0;
  ptrdiff_t stride = 0;  ///< Bytes from one row to the next.

  static BasicView packed(Byte* pixels, ImageShape shape) {
    return {pixels, shape.width, shape.height, shape.channels, ptrdiff_t{shape.width} * shape.channels};
  }

  Size size() const { return {width, height}; }
  ImageShape shape() const { return {width, height, channels}; }
  int row_bytes() const { return width * channels; }
  Byte* row(int y) const { return pixels + y * stride; }
  Byte* at(int x, int y) const { return row(y) + x * channels; }
  BasicView crop(Rect part) const {
    return {at(part.left, part.top), part.width, part.height, channels, stride};
  }
  operator BasicView<const Byte>() const { return {pixels, width, height, channels, stride}; }
};

using ImageView = BasicView<const uint8_t>;
using MutableView = BasicView<uint8_t>;

}  // namespace kiln::data
