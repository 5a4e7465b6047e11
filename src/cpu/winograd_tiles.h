// An image is covered by 4 x 4 tiles. Transformed, a tile has 36 values for each channel, and the convolution
// becomes 36 matrix products over the channels. A thread takes a block of tiles through all three stages, so
// the transformed values stay in its cache.
#pragma once

#include <array>

#include "cpu/gemm.h"
#include "cpu/partition.h"
#include "cpu/winograd_transforms.h"
#include "kernels/library.h"

namespace kiln::cpu::tiling {

using kernels::ceil_div;
using kernels::ConvShape;
using toom_cook::transform_square;

inline constexpr int kSide = 4;
inline constexpr int kInputSide = kSide + 2;
inline constexpr int kPlanes = kInputSide * kInputSide;
inline constexpr int kTaps = 9;
inline constexpr int64_t kMaxChannels = 4096;
// What a block of transformed tiles may take of the L2 cache.
inline constexpr int64_t kCacheFloats = 110'000;
// Padding is read from here.
template <class T>
alignas(64) inline constexpr T kZeros[kMaxChannels] = {};

inline int64_t count_tiles(const ConvShape& s) {
  return s.batch * ceil_div(s.height, kSide) * ceil_div(s.width, kSide);
}

// The indices of the pixels in a square around a tile, row by row, with -1 for those outside the image.
template <int kSquare>
std::array<int64_t, size_t{kSquare} * kSquare> pixels_of(const ConvShape& s, int64_t tile) {
  constexpr int kMargin = (kSquare - kSide) / 2;
  const auto across = static_cast<int>(ceil_div(s.width, kSide));
  const auto down = static_cast<int>(ceil_div(s.height, kSide));
  const int band = static_cast<int>(tile) / across;
  const int64_t left = static_cast<int>(tile) % across * kSide - kMargin;
  const int64_t top = band % down * kSide - kMargin;
  const int64_t corner = (band / down * s.height + top) * s.width + left;
  std::array<int64_t, size_t{kSquare} * kSquare> pixels;
  for (int row = 0; row < kSquare; ++row) {
    for (int column = 0; column < kSquare; ++column) {
      const bool inside =
          top + row >= 0 && top + row < s.height && left + column >= 0 && left + column < s.width;
      pixels[row * kSquare + column] = inside ? corner + row * s.width + column : -1;
    }
  }
  return pixels;
}

// Calls body(channel, column) for the vectors that cover `channels`. The last overlaps the one before, so no
// access is partial. A product's columns keep each vector apart, and repeat the overlap.
template <class Vector, class Body>
void for_vectors(Range channels, const Body& body) {
  for (int64_t column = 0; column < channels.size(); column += kLanes<Vector>)
    body(std::min(channels.begin + column, channels.end - kLanes<Vector>), column);
}

// A matrix for each of a transformed tile's values.
struct Planes {
  Planes(int64_t rows, int64_t columns)
      : stride(padded_stride(columns)), size(padded_stride(rows * stride)) {}

  int64_t floats() const { return kPlanes * size; }

  Planes at(float* address) const {
    Planes placed = *this;
    placed.data = address;
    return placed;
  }

  float* row(int plane, int64_t index = 0) const { return data + plane * size + index * stride; }

  Upcoming rows(int plane, Range range) const {
    if (plane == kPlanes) return {};
    return {row(plane, range.begin), range.size() * stride * int64_t{sizeof(float)}};
  }

  int64_t stride;
  int64_t size;
  float* data = nullptr;
};

// Some channels of an image tensor.
template <class T>
struct Source {
  const T* data;
  int64_t pixel_stride;
  Range channels;
};

// Which operand of the product the transformed tiles will be: a has no repeated channels, and b may.
enum class Operand { a, b };

template <int kSquare, class Transform, class T>
void transform_tiles(const Transform& transform, const ConvShape& shape, const Source<T>& source, Range tiles,
                     const Planes& planes, Operand operand) {
  with_vectors([&]<class Vector>() {
    const int64_t plane_size = planes.size;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const auto pixels = pixels_of<kSquare>(shape, tile);
      const T* inputs[pixels.size()];
      for (size_t i = 0; i < pixels.size(); ++i)
        inputs[i] = pixels[i] < 0 ? kZeros<T> : source.data + pixels[i] * source.pixel_stride;
      for_vectors<Vector>(source.channels, [&](int64_t channel, int64_t column) {
        float* out = planes.row(0, tile - tiles.begin) +
                     (operand == Operand::a ? channel - source.channels.begin : column);
        transform_square<kSquare>(
            transform, [&](int place) { return load_values<Vector>(inputs[place] + channel); },
            [&](int plane, Vector value) { store(out + plane * plane_size, value); });
      });
    }
  });
}

}  // namespace kiln::cpu::tiling
