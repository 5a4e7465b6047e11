#include "data/versions.h"

#include <fmt/core.h>
#include <jconfig.h>
#include <webp/decode.h>
#include <zlib.h>

namespace kiln::data {

std::string library_versions() {
  constexpr int kJpeg = LIBJPEG_TURBO_VERSION_NUMBER;
  const int webp = WebPGetDecoderVersion();
  return fmt::format("libjpeg-turbo {}.{}.{}, libwebp {}.{}.{}, zlib {}", kJpeg / 1'000'000,
                     kJpeg / 1000 % 1000, kJpeg % 1000, webp >> 16, webp >> 8 & 0xFF, webp & 0xFF,
                     zlibVersion());
}

}  // namespace kiln::data
