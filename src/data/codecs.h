// The image formats that are always decoded whole. Failures throw an Error with the reason.
#pragma once

#include <string>
#include <string_view>

#include "data/image.h"

namespace kiln::data {

struct ImageHeader {
  Size size;
  std::string_view exif;  ///< Within the file's bytes; empty if it has none.
};

struct Codec {
  ImageHeader (*read_header)(std::string_view file);
  /// Fills `to`, which has the header's size and 1 or 3 channels.
  void (*decode)(std::string_view file, MutableView to);
};

/// The codec for a PNG, BMP, GIF or WebP file, by its leading bytes; null for anything else.
const Codec* find_codec(std::string_view file);

std::string encode_png(ImageView image);

}  // namespace kiln::data
