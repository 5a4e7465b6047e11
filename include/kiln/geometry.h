// How a convolution's filter moves over an image.
#pragma once

#include <compare>
#include <string>

namespace kiln {

/// A number for each axis of an image: `3` for both, or `{1, 7}`.
struct PerAxis {
  constexpr PerAxis(int both) : height(both), width(both) {}
  constexpr PerAxis(int down, int across) : height(down), width(across) {}

  int height;
  int width;

  auto operator<=>(const PerAxis&) const = default;
};

/// Pixels of zeros around an image: `1` on every side, `{0, 3}` by axis, or `{top, bottom, left, right}`.
struct Padding {
  constexpr Padding(int all) : Padding(all, all) {}
  constexpr Padding(int vertical, int horizontal) : Padding(vertical, vertical, horizontal, horizontal) {}
  constexpr Padding(int above, int below, int before, int after)
      : top(above), bottom(below), left(before), right(after) {}

  int top;
  int bottom;
  int left;
  int right;

  constexpr bool is_symmetric() const { return top == bottom && left == right; }
  auto operator<=>(const Padding&) const = default;
};

struct ConvGeometry {
  PerAxis stride = 1;
  Padding padding = 0;
  /// Cuts the input and output channels into this many runs. Each run of outputs sees its own run of inputs.
  int groups = 1;
  PerAxis dilation = 1;  ///< From one tap of the filter to the next, in pixels.
};

/// "2", or "2x1" if the axes differ.
inline std::string to_string(PerAxis value) {
  return std::to_string(value.height) +
         (value.height == value.width ? "" : "x" + std::to_string(value.width));
}

/// "1", "0x3" if the axes differ, or "0+1x0+1" if opposite sides do.
inline std::string to_string(Padding padding) {
  if (padding.is_symmetric()) return to_string(PerAxis(padding.top, padding.left));
  return std::to_string(padding.top) + "+" + std::to_string(padding.bottom) + "x" +
         std::to_string(padding.left) + "+" + std::to_string(padding.right);
}

}  // namespace kiln
