// What can be checked without Pillow. tests/peers compares decoding, resizing and colour with it.
#include <zlib.h>
// jpeglib.h needs FILE.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
// clang-format on

#include <algorithm>
#include <cstdlib>
#include <set>

#include "data/augment.h"
#include "data/codecs.h"
#include "data/file_list.h"
#include "data/loader.h"
#include "data/transform.h"
#include "fixtures.h"

namespace kiln::data {
namespace {

using namespace std::string_literals;

std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return big_endian_bytes(data.size()) + body +
         big_endian_bytes(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

std::string png_header(Size size, int bits, int colour_type) {
  return "\x89PNG\r\n\x1A\n" +
         png_chunk("IHDR", big_endian_bytes(size.width) + big_endian_bytes(size.height) +
                               static_cast<char>(bits) + static_cast<char>(colour_type) + "\0\0\0"s);
}

// The rest of a PNG of one row.
std::string png_row(const std::string& row) {
  const std::string unfiltered = '\0' + row;
  std::string packed(compressBound(unfiltered.size()), '\0');
  uLongf size = packed.size();
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(unfiltered.data()),
           unfiltered.size());
  return png_chunk("IDAT", packed.substr(0, size)) + png_chunk("IEND", "");
}

Bytes decode_row(const std::string& file, const Preprocessing& options = {}) {
  Decoder decoder(options);
  decoder.open(file);
  const ImageView image = decoder.decode_all();
  return {image.pixels, image.pixels + image.row_bytes()};
}

TEST(Decoding, SixteenBitsAreScaled) {
  const std::string levels = "\0\0\x80\x80\xFF\xFF"s;
  EXPECT_EQ(decode_row(png_header({3, 1}, 16, 0) + png_row(levels), {.channels = 1}), (Bytes{0, 128, 255}));
  EXPECT_EQ(decode_row(png_header({1, 1}, 16, 2) + png_row(levels)), (Bytes{0, 128, 255}));
}

TEST(Decoding, AnImageThatIsTransparentAllOverKeepsItsColours) {
  const auto decoded = [](const std::string& row) {
    return decode_row(png_header({2, 1}, 8, 6) + png_row(row), {.alpha = Alpha::grey});
  };
  EXPECT_EQ(decoded("\1\2\3\0\4\5\6\0"s), (Bytes{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(decoded("\1\2\3\0\4\5\6\xFF"s), (Bytes{128, 128, 128, 4, 5, 6}));
}

TEST(Decoding, PalettesGiveTheirEntriesAtEveryDepth) {
  for (const int bits : {1, 2, 4, 8}) {
    const int colours = 1 << bits;
    const Bytes palette = noise({colours, 1, 3}, bits);
    std::string row((colours * bits + 7) / 8, '\0');
    for (int i = 0; i < colours; ++i) row[i * bits / 8] |= static_cast<char>(i << (8 - bits - i * bits % 8));
    const std::string start =
        png_header({colours, 1}, bits, 3) + png_chunk("PLTE", {palette.begin(), palette.end()});
    EXPECT_EQ(decode_row(start + png_row(row)), palette) << bits;
    EXPECT_EQ(decode_row(start + png_chunk("tRNS", "\0"s) + png_row(row), {.alpha = Alpha::drop}), palette)
        << bits;
  }
}

TEST(Decoding, AnImagePastThePixelLimitIsRefusedFromItsHeader) {
  EXPECT_TRUE(fails_with(
      [] {
        decode_row(png_header({15000, 15000}, 8, 0) + png_row(""));
      },
      {"15000 x 15000", "--max-pixels"}));
  const std::string jpeg =
      "\xFF\xD8\xFF\xC0\0\x0B\x08\xEA\x60\xEA\x60\1\1\x11\0\xFF\xDA\0\x08\1\1\0\0\x3F\0"s;
  EXPECT_TRUE(fails_with([&] { decode_row(jpeg); }, {"60000 x 60000", "--max-pixels"}));
}

std::string jpeg_of_noise(ImageShape shape, Size chroma_step, bool progressive) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &bytes, &size);
  info.image_width = shape.width;
  info.image_height = shape.height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  info.comp_info[0].h_samp_factor = chroma_step.width;
  info.comp_info[0].v_samp_factor = chroma_step.height;
  if (progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  for (int y = 0; y < shape.height; ++y) {
    Bytes pixels = noise({shape.width, 1, 3}, y);
    JSAMPROW row = pixels.data();
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

Bytes packed_copy(ImageView image) {
  Bytes pixels(image.shape().bytes());
  copy(image, MutableView::packed(pixels.data(), image.shape()));
  return pixels;
}

TEST(Decoding, APartOfAJpegEqualsThatPartOfTheWhole) {
  Random random(0, RandomUse::synthetic);
  JpegDecoder decoder;
  JpegDecoder whole_decoder;
  for (const Size chroma_step : {Size{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}}) {
    for (const bool progressive : {false, true}) {
      const std::string file = jpeg_of_noise({131, 109, 3}, chroma_step, progressive);
      for (const int shrink : {1, 2, 4, 8}) {
        whole_decoder.open(file);
        const ImageView whole = whole_decoder.decode({0, 0, 130 / shrink + 1, 108 / shrink + 1}, shrink);
        for (int trial = 0; trial < 25; ++trial) {
          const Rect part = random_crop(whole.size(), {0.001, 1}, {0.1, 10}, random);
          // Half lack the end marker, and are read to their last row.
          decoder.open(std::string_view(file).substr(0, file.size() - trial % 2 * 2));
          ASSERT_TRUE(packed_copy(decoder.decode(part, shrink)) == packed_copy(whole.crop(part)))
              << chroma_step.width << "x" << chroma_step.height << ", shrink " << shrink << ", trial "
              << trial;
        }
      }
    }
  }
}

using Prediction = WithFiles;

TEST_F(Prediction, LoadsNamedFilesAndMarksTheBadOnes) {
  const Preprocessing options{.size = 5, .crop_pct = 1};
  const Bytes pixels = noise(options.shape(), 0);
  const auto files = images_named_by(std::vector<std::string>{
      put("a.jpg", encode_png(ImageView::packed(pixels.data(), options.shape()))), put("empty.jpg", ""),
      put("cut.png", png(0).substr(0, 200)), at("absent.jpg")});
  Loader loader(*files, {.mode = Mode::evaluation, .preprocessing = options, .batch_size = 4});
  loader.start();
  const Batch batch = loader.next();
  EXPECT_TRUE(std::ranges::equal(batch.pixels.first(pixels.size()), pixels));
  EXPECT_TRUE(std::ranges::equal(batch.was_bad, Bytes{0, 1, 1, 1}));
}

Bytes resized(Resizer resizer, const Bytes& pixels, ImageShape from, Size to, bool flip = false) {
  const ImageShape shape{to.width, to.height, from.channels};
  Bytes result(shape.bytes());
  resizer.resize(ImageView::packed(pixels.data(), from), {0, 0, 1.0 * from.width, 1.0 * from.height},
                 MutableView::packed(result.data(), shape), flip);
  return result;
}

TEST(Resize, VectorAndPortableCodeAgreeOnOddSizes) {
  Random random(0, RandomUse::synthetic);
  const auto side = [&] { return 1 + static_cast<int>(random.below(random.chance(0.3) ? 4 : 90)); };
  for (int trial = 0; trial < 300; ++trial) {
    const ImageShape from{side(), side(), random.chance(0.7) ? 3 : 1};
    const Size to{side(), side()};
    const auto filter = random.chance(0.5) ? Interpolation::bilinear : Interpolation::bicubic;
    const bool flip = random.chance(0.5);
    const Bytes pixels = noise(from, trial);
    ASSERT_EQ(resized(Resizer(filter), pixels, from, to, flip),
              resized(Resizer(filter, portable_passes()), pixels, from, to, flip))
        << "trial " << trial;
  }
}

TEST(Resize, ACheckerboardShrinksToGrey) {
  const ImageShape board{48, 48, 1};
  Bytes pixels(board.bytes());
  for (int i = 0; i < board.bytes(); ++i) pixels[i] = (i / 48 + i) % 2 * 255;
  for (const auto filter : {Interpolation::bilinear, Interpolation::bicubic}) {
    for (const int value : resized(Resizer(filter), pixels, board, {16, 16})) EXPECT_NEAR(value, 127.5, 8);
  }
}

TEST(Augment, PadAndCropTakesEveryWindowOfThePaddedImage) {
  const ImageShape shape{3, 3, 1};
  const Bytes pixels{1, 2, 3, 4, 5, 6, 7, 8, 9};
  const uint8_t padded[5][5] = {
      {99, 99, 99, 99, 99}, {99, 1, 2, 3, 99}, {99, 4, 5, 6, 99}, {99, 7, 8, 9, 99}, {99, 99, 99, 99, 99}};
  Random random(0, RandomUse::augment);
  for (const bool flip : {false, true}) {
    std::set<Bytes> expected;
    for (int corner = 0; corner < 9; ++corner) {
      Bytes window(9);
      for (int i = 0; i < 9; ++i)
        window[i] = padded[corner / 3 + i / 3][corner % 3 + (flip ? 2 - i % 3 : i % 3)];
      expected.insert(window);
    }
    std::set<Bytes> seen;
    for (int trial = 0; trial < 200; ++trial) {
      Bytes window(9);
      place(ImageView::packed(pixels.data(), shape), MutableView::packed(window.data(), shape),
            random_shift(1, flip, random), Color{99});
      seen.insert(window);
    }
    EXPECT_EQ(seen, expected);
  }
}

TEST(Augment, ErasingCoversItsShareAtItsRate) {
  const ImageShape shape{40, 40, 3};
  const Augmentation options{.erase_probability = 0.25, .erase_with_noise = false, .mean_color = {1, 2, 3}};
  Random random(0, RandomUse::augment);
  int erased = 0;
  for (int trial = 0; trial < 800; ++trial) {
    Bytes pixels(shape.bytes());
    random_erase(MutableView::packed(pixels.data(), shape), options, random);
    const int64_t area = std::ranges::count(pixels, 3);
    if (area == 0) continue;
    ++erased;
    EXPECT_GE(area, 0.015 * 1600);
    EXPECT_LE(area, 0.36 * 1600);
  }
  EXPECT_NEAR(erased, 200, 40);
}

}  // namespace
}  // namespace kiln::data
