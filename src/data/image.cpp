#include "data/image.h"

#include <algorithm>
#include <cstring>

namespace kiln::data {
namespace {

// Gathers a row from pixels that lie `step` bytes apart.
void gather_row(const uint8_t* from, ptrdiff_t step, uint8_t* to, int width, int channels) {
  if (channels == 1) {
    for (int x = 0; x < width; ++x) to[x] = from[x * step];
  } else {
    for (int x = 0; x < width; ++x) std::memcpy(to + 3 * x, from + x * step, 3);
  }
}

bool is_transposed(int orientation) { return orientation >= 5; }

}  // namespace

MutableView Image::reset(ImageShape shape) {
  shape_ = shape;
  if (std::ssize(bytes_) < shape.bytes()) bytes_ = std::vector<uint8_t>(shape.bytes());
  return MutableView::packed(bytes_.data(), shape);
}

void copy(ImageView from, MutableView to, bool flip) {
  for (int y = 0; y < to.height; ++y) {
    if (flip) {
      gather_row(from.at(to.width - 1, y), -to.channels, to.row(y), to.width, to.channels);
    } else {
      std::memcpy(to.row(y), from.row(y), to.row_bytes());
    }
  }
}

void flip_vertically(MutableView image) {
  for (int y = 0; y < image.height / 2; ++y)
    std::swap_ranges(image.row(y), image.row(y) + image.row_bytes(), image.row(image.height - 1 - y));
}

void transpose(ImageView from, MutableView to) {
  for (int y = 0; y < to.height; ++y)
    gather_row(from.at(y, 0), from.stride, to.row(y), to.width, to.channels);
}

void convert_channels(ImageView from, MutableView to) {
  if (from.channels == to.channels) return copy(from, to);
  const bool from_grey = from.channels < 3;
  for (int y = 0; y < to.height; ++y) {
    const uint8_t* in = from.row(y);
    uint8_t* out = to.row(y);
    if (from_grey == (to.channels == 1)) {
      gather_row(in, from.channels, out, to.width, to.channels);
    } else if (from_grey) {
      for (int x = 0; x < to.width; ++x) std::fill_n(out + 3 * x, 3, in[x * from.channels]);
    } else {
      for (int x = 0; x < to.width; ++x) out[x] = luma(in + x * from.channels);
    }
  }
}

bool is_opaque(ImageView image) {
  if (image.channels % 2 != 0) return true;
  uint8_t least = 255;
  for (int y = 0; y < image.height && least == 255; ++y) {
    for (int x = 0; x < image.width; ++x) least = std::min(least, image.at(x, y)[image.channels - 1]);
  }
  return least == 255;
}

void lay_over_grey(ImageView with_alpha, MutableView colors) {
  constexpr int kGrey = 128;
  for (int y = 0; y < colors.height; ++y) {
    for (int x = 0; x < colors.width; ++x) {
      const int alpha = with_alpha.at(x, y)[with_alpha.channels - 1];
      uint8_t* pixel = colors.at(x, y);
      for (int c = 0; c < colors.channels; ++c)
        pixel[c] = (pixel[c] * alpha + kGrey * (255 - alpha) + 127) / 255;
    }
  }
}

void paint(MutableView image, Color color) {
  for (int x = 0; x < image.width; ++x) std::copy_n(color.begin(), image.channels, image.at(x, 0));
  for (int y = 1; y < image.height; ++y) std::memcpy(image.row(y), image.row(0), image.row_bytes());
}

Size upright_size(Size stored, int orientation) {
  return is_transposed(orientation) ? Size{stored.height, stored.width} : stored;
}

void turn_upright(ImageView stored, int orientation, Image& upright) {
  // The stored corner that belongs at the top left, and the steps that lead away from it.
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const uint8_t* corner = stored.at(from_right ? stored.width - 1 : 0, from_bottom ? stored.height - 1 : 0);
  ptrdiff_t across = from_right ? -stored.channels : stored.channels;
  ptrdiff_t down = from_bottom ? -stored.stride : stored.stride;
  if (is_transposed(orientation)) std::swap(across, down);

  const Size size = upright_size(stored.size(), orientation);
  const MutableView to = upright.reset({size.width, size.height, stored.channels});
  for (int y = 0; y < to.height; ++y) gather_row(corner + y * down, across, to.row(y), to.width, to.channels);
}

}  // namespace kiln::data
