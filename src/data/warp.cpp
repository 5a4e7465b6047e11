#include "data/warp.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace kiln::data {
namespace {

// The weights of four pixels in a line, for a place between the middle two.
using Weights = std::array<int16_t, 4>;

constexpr int kWeightBits = 14;
constexpr int kOne = 1 << kWeightBits;
constexpr int kMargin = 2;  // Pixels that the taps reach beyond the image.

// Pillow's cubic here is Keys' with a = -1. The weights sum to one exactly, so a flat area keeps its level.
Weights weights_at(double t, Interpolation interpolation) {
  const auto fixed = [](double weight) { return static_cast<int16_t>(std::lround(weight * kOne)); };
  Weights weights{0, 0, fixed(t), 0};
  if (interpolation == Interpolation::bicubic)
    weights = {fixed(-t * (1 - t) * (1 - t)), 0, fixed(t * (1 + t - t * t)), fixed(-t * t * (1 - t))};
  weights[1] = static_cast<int16_t>(kOne - weights[0] - weights[2] - weights[3]);
  return weights;
}

// A rotation looks its weights up, by the first bits of a place's fraction.
constexpr int kPlaceBits = 11;
using WeightTable = std::array<Weights, 1 << kPlaceBits>;

const WeightTable& weight_table(Interpolation interpolation) {
  static const std::array<WeightTable, 2> tables = [] {
    std::array<WeightTable, 2> made{};
    for (const Interpolation kind : {Interpolation::bilinear, Interpolation::bicubic}) {
      for (int i = 0; i < 1 << kPlaceBits; ++i)
        made[static_cast<int>(kind)][i] = weights_at(std::ldexp(i, -kPlaceBits), kind);
    }
    return made;
  }();
  return tables[static_cast<int>(interpolation)];
}

// A line through a padded image, in pixels with 32 bits of fraction. A pixel's centre is a whole number.
struct Track {
  ImageView image;
  const WeightTable& table;
  int64_t x, y, x_step, y_step;

  // The first of the 4 x 4 pixels around the current place.
  const uint8_t* corner() const {
    return image.at(static_cast<int>(x >> 32) - 1, static_cast<int>(y >> 32) - 1);
  }
  const Weights& weights(int64_t place) const {
    return table[static_cast<uint32_t>(place) >> (32 - kPlaceBits)];
  }

  void advance() {
    x += x_step;
    y += y_step;
  }
};

// A row's sum drops these bits, to fit in 16 for the sum over the rows. Like Pillow, the last shift rounds
// down.
constexpr int kRowShift = 8;
constexpr int kLastShift = 2 * kWeightBits - kRowShift;

void follow(Track track, uint8_t* out, int count) {
  const int channels = track.image.channels;
  for (int i = 0; i < count; ++i, track.advance()) {
    for (int c = 0; c < channels; ++c) {
      int sum = 0;
      for (int row = 0; row < 4; ++row) {
        const uint8_t* in = track.corner() + row * track.image.stride + c;
        int across = 0;
        for (int tap = 0; tap < 4; ++tap) across += track.weights(track.x)[tap] * in[tap * channels];
        sum += track.weights(track.y)[row] * (across >> kRowShift);
      }
      *out++ = std::clamp(sum >> kLastShift, 0, 255);
    }
  }
}

#ifdef __x86_64__

// The same sums for RGB. Each half of a register has a row, and vpmaddwd applies two taps at once.
[[gnu::target("avx2")]] void follow_rgb_avx2(Track track, uint8_t* out, int count) {
  const __m256i pixels_01 =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
  const __m256i pixels_23 = _mm256_add_epi16(pixels_01, _mm256_set1_epi16(6));
  const ptrdiff_t stride = track.image.stride;
  for (int i = 0; i < count; ++i, track.advance(), out += 3) {
    std::array<int32_t, 2> across{};
    std::array<int32_t, 2> down{};
    std::memcpy(across.data(), track.weights(track.x).data(), sizeof across);
    std::memcpy(down.data(), track.weights(track.y).data(), sizeof down);
    __m256i rows[2];  // 0 and 2, then 1 and 3.
    for (int half = 0; half < 2; ++half) {
      const uint8_t* in = track.corner() + half * stride;
      const __m256i bytes = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in + 2 * stride),
                                                reinterpret_cast<const __m128i*>(in));
      rows[half] = _mm256_add_epi32(
          _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, pixels_01), _mm256_set1_epi32(across[0])),
          _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, pixels_23), _mm256_set1_epi32(across[1])));
    }
    const __m256i pairs = _mm256_blend_epi16(_mm256_srai_epi32(rows[0], kRowShift),
                                             _mm256_slli_epi32(rows[1], 16 - kRowShift), 0xAA);
    const __m128i sums =
        _mm_add_epi32(_mm_madd_epi16(_mm256_castsi256_si128(pairs), _mm_set1_epi32(down[0])),
                      _mm_madd_epi16(_mm256_extracti128_si256(pairs, 1), _mm_set1_epi32(down[1])));
    const __m128i words = _mm_packs_epi32(_mm_srai_epi32(sums, kLastShift), sums);
    const int32_t pixel = _mm_cvtsi128_si32(_mm_packus_epi16(words, words));
    std::memcpy(out, &pixel, 3);
  }
}

#endif

void follow_quickly(const Track& track, uint8_t* out, int count) {
#ifdef __x86_64__
  if (track.image.channels == 3 && __builtin_cpu_supports("avx2")) return follow_rgb_avx2(track, out, count);
#endif
  follow(track, out, count);
}

// A copy whose edges repeat, with room for a vector that starts at its last pixels.
ImageView padded_copy(ImageView image, Image& storage) {
  const MutableView padded =
      storage.reset({image.width + 2 * kMargin, image.height + 2 * kMargin + 1, image.channels});
  std::vector<uint8_t> buffer;
  for (int y = 0; y < image.height + 2 * kMargin; ++y) {
    padded_row(image, std::clamp(y - kMargin, 0, image.height - 1), kMargin, buffer);
    std::ranges::copy(buffer, padded.row(y));
  }
  return padded.crop({kMargin, kMargin, image.width, image.height});
}

// Paints the ends of row `y` up to where `shows(x)` holds, and returns what lies between.
Rect painted_ends(MutableView image, int y, Color fill, const auto& shows) {
  int begin = 0;
  int end = image.width;
  while (begin < end && !shows(begin)) ++begin;
  while (begin < end && !shows(end - 1)) --end;
  paint(image.crop({0, y, begin, 1}), fill);
  paint(image.crop({end, y, image.width - end, 1}), fill);
  return {begin, y, end - begin, 1};
}

}  // namespace

const uint8_t* padded_row(ImageView image, int y, int margin, std::vector<uint8_t>& buffer) {
  const int step = image.channels;
  buffer.resize(image.row_bytes() + 2 * margin * step);
  uint8_t* own = &buffer[margin * step];
  std::memcpy(own, image.row(y), image.row_bytes());
  for (int i = 1; i <= margin * step; ++i) {
    own[-i] = own[step - i];
    own[image.row_bytes() - 1 + i] = own[image.row_bytes() - 1 + i - step];
  }
  return own;
}

// All pixels of a row share their weights, so this is a filter over its bytes.
void slide_rows(MutableView image, double offset, double slope, const Sampling& sampling) {
  const int step = image.channels;
  std::vector<uint8_t> buffer;
  for (int y = 0; y < image.height; ++y) {
    const double shift = offset + slope * (y + 0.5);
    const uint8_t* row = padded_row(image, y, kMargin, buffer);
    const Rect shown = painted_ends(image, y, sampling.fill, [&](int x) {
      return x + 0.5 + shift >= 0 && x + 0.5 + shift < image.width;
    });
    if (shown.width == 0) continue;
    const Weights w = weights_at(shift - std::floor(shift), sampling.interpolation);
    const uint8_t* in = row + (shown.left + static_cast<int>(std::floor(shift))) * step;
    uint8_t* __restrict out = image.at(shown.left, y);
    for (int i = 0; i < shown.width * step; ++i) {
      const int sum = w[0] * in[i - step] + w[1] * in[i] + w[2] * in[i + step] + w[3] * in[i + 2 * step];
      out[i] = std::clamp<int16_t>(static_cast<int16_t>(sum >> kWeightBits), 0, 255);
    }
  }
}

void rotate(MutableView image, double degrees, const Sampling& sampling, Image& scratch) {
  const ImageView source = padded_copy(image, scratch);
  const double cosine = std::cos(degrees * std::numbers::pi / 180);
  const double sine = std::sin(degrees * std::numbers::pi / 180);
  const auto fixed = [](double place) { return std::llround(std::ldexp(place, 32)); };
  const int64_t to_nearest_entry = int64_t{1} << (31 - kPlaceBits);
  for (int y = 0; y < image.height; ++y) {
    const auto place_of = [&](int x) {
      const double right = x + 0.5 - image.width / 2.0;
      const double down = y + 0.5 - image.height / 2.0;
      return std::pair(image.width / 2.0 + cosine * right - sine * down,
                       image.height / 2.0 + sine * right + cosine * down);
    };
    const Rect shown = painted_ends(image, y, sampling.fill, [&](int x) {
      const auto [across, down] = place_of(x);
      return across >= 0 && across < image.width && down >= 0 && down < image.height;
    });
    const auto [across, down] = place_of(shown.left);
    follow_quickly({source, weight_table(sampling.interpolation), fixed(across - 0.5) + to_nearest_entry,
                    fixed(down - 0.5) + to_nearest_entry, fixed(cosine), fixed(sine)},
                   image.at(shown.left, y), shown.width);
  }
}

}  // namespace kiln::data
