#pragma once

#include <string>

namespace kiln {

/// Of the images that a model sees, in pixels. Height comes first, as in a tensor's shape.
struct ImageSize {
  int height = 0;
  int width = 0;

  constexpr ImageSize() = default;
  constexpr ImageSize(int rows, int columns) : height(rows), width(columns) {}
  /// One number is a square, as it is to `--img-size`.
  constexpr ImageSize(int side) : height(side), width(side) {}

  constexpr bool is_square() const { return height == width; }
  /// Width over height.
  constexpr double aspect() const { return static_cast<double>(width) / height; }
  constexpr bool is_multiple_of(int step) const { return height % step == 0 && width % step == 0; }
  constexpr ImageSize operator*(int factor) const { return {height * factor, width * factor}; }
  constexpr ImageSize operator/(int divisor) const { return {height / divisor, width / divisor}; }
  bool operator==(const ImageSize&) const = default;
};

/// "224x160": the height, then the width.
inline std::string to_string(ImageSize size) {
  return std::to_string(size.height) + "x" + std::to_string(size.width);
}

}  // namespace kiln
