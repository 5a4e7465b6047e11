#include "data/codecs.h"

#include <stb_image.h>
#include <stb_image_write.h>
#include <webp/demux.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/check.h"
#include "data/bytes.h"

namespace kiln::data {
namespace {

// stb pads a BMP or GIF that ends early with zeros. Feeding it through callbacks shows when it does.
struct StbInput {
  std::string_view rest;
  bool exhausted = false;

  static int read(void* self, char* to, int wanted) {
    auto& input = *static_cast<StbInput*>(self);
    input.exhausted |= input.rest.empty() && wanted > 0;
    const size_t count = input.rest.copy(to, wanted);
    input.rest.remove_prefix(count);
    return static_cast<int>(count);
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<StbInput*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(count, rest.size()));
  }
  static int at_end(void* self) { return static_cast<StbInput*>(self)->rest.empty() ? 1 : 0; }
};

void stb_decode(std::string_view file, MutableView to) {
  constexpr stbi_io_callbacks kCallbacks{StbInput::read, StbInput::skip, StbInput::at_end};
  StbInput input{file};
  ImageShape shape;
  const std::unique_ptr<uint8_t, decltype(&stbi_image_free)> pixels(
      stbi_load_from_callbacks(&kCallbacks, &input, &shape.width, &shape.height, nullptr, STBI_rgb),
      stbi_image_free);
  require(!input.exhausted, "the image is cut off");
  if (!pixels) fail("the image is damaged or cut off ({})", stbi_failure_reason());
  require(shape.width == to.width && shape.height == to.height, "the image's header is damaged");
  shape.channels = STBI_rgb;
  convert_channels(ImageView::packed(pixels.get(), shape), to);
}

ImageHeader stb_header(std::string_view file) {
  Size size;
  const int valid = stbi_info_from_memory(as_bytes(file), static_cast<int>(file.size()), &size.width,
                                          &size.height, nullptr);
  require(valid != 0 && size.height != INT32_MIN, "the image's header is damaged, or its size is too large");
  return {{size.width, std::abs(size.height)}};  // A top-down BMP has a negative height.
}

ImageHeader png_header(std::string_view file) {
  ImageHeader header = stb_header(file);
  // A chunk is its length, its type, the data and a checksum.
  for (size_t at = 8; at + 12 <= file.size();) {
    const size_t length = big_endian<uint32_t>(&file[at]);
    require(length <= file.size() - at - 12 || file.substr(at + 4, 4) == "IEND", "the image is cut off");
    if (file.substr(at + 4, 4) == "IEND") break;
    if (file.substr(at + 4, 4) == "eXIf") header.exif = file.substr(at + 8, length);
    at += 12 + length;
  }
  return header;
}

// stb leaves transparent pixels black. With the first frame's transparency off they keep their colour.
void gif_decode(std::string_view file, MutableView to) {
  constexpr size_t kScreenFlags = 10;
  constexpr size_t kPalette = 13;
  std::string opaque(file);
  const auto byte = [&](size_t at) -> size_t { return at < file.size() ? as_bytes(file)[at] : 0; };
  size_t at = kPalette + ((byte(kScreenFlags) & 0x80) != 0 ? 6 << (byte(kScreenFlags) & 7) : 0);
  for (; byte(at) == '!'; ++at) {
    const bool is_graphic_control = byte(at + 1) == 0xF9 && at + 3 < file.size();
    if (is_graphic_control) opaque[at + 3] &= ~1;
    for (at += 2; byte(at) != 0;) at += 1 + byte(at);
  }
  stb_decode(opaque, to);
}

ImageHeader webp_header(std::string_view file) {
  const WebPData data{as_bytes(file), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
  require(chunks != nullptr, "the WebP image is damaged or cut off");
  ImageHeader header{{static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH)),
                      static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT))}};
  if (WebPChunkIterator exif; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    header.exif = {reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size};
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return header;
}

// The animation decoder reads still images too.
void webp_decode(std::string_view file, MutableView to) {
  const WebPData data{as_bytes(file), file.size()};
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> frames(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  require(frames && WebPAnimDecoderGetNext(frames.get(), &rgba, &timestamp) != 0,
          "the WebP image is damaged");
  convert_channels(ImageView::packed(rgba, {to.width, to.height, 4}), to);
}

constexpr Codec kPng{png_header, stb_decode};
constexpr Codec kBmp{stb_header, stb_decode};
constexpr Codec kGif{stb_header, gif_decode};
constexpr Codec kWebp{webp_header, webp_decode};

}  // namespace

const Codec* find_codec(std::string_view file) {
  if (file.starts_with("\x89PNG")) return &kPng;
  if (file.starts_with("BM")) return &kBmp;
  if (file.starts_with("GIF8")) return &kGif;
  if (file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP") return &kWebp;
  return nullptr;
}

std::string encode_png(ImageView image) {
  std::string file;
  const auto append = [](void* to, void* bytes, int count) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(bytes), count);
  };
  const int written = stbi_write_png_to_func(append, &file, image.width, image.height, image.channels,
                                             image.pixels, static_cast<int>(image.stride));
  require(written != 0, "cannot encode a PNG of {} x {} pixels", image.width, image.height);
  return file;
}

}  // namespace kiln::data
