#include "data/resize_passes.h"

#include <algorithm>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace kiln::data {
namespace {

uint8_t weighted_sum(const uint8_t* first, ptrdiff_t step, const Taps& taps, int output) {
  const int16_t* weights = taps.weights_of(output);
  int sum = taps.rounding();
  for (int k = 0; k < taps.count[output]; ++k) sum += weights[k] * first[k * step];
  return std::clamp(sum >> taps.shift, 0, 255);
}

void horizontal(ImageView from, const Taps& taps, MutableView to) {
  for (int y = 0; y < to.height; ++y) {
    for (int x = 0; x < to.width; ++x) {
      for (int c = 0; c < to.channels; ++c) {
        to.at(x, y)[c] = weighted_sum(from.at(taps.first[x], y) + c, from.channels, taps, x);
      }
    }
  }
}

void vertical(ImageView from, const Taps& taps, MutableView to) {
  for (int y = 0; y < to.height; ++y) {
    const uint8_t* top = from.row(taps.first[y]);
    for (int i = 0; i < to.row_bytes(); ++i) to.row(y)[i] = weighted_sum(top + i, from.stride, taps, y);
  }
}

#ifdef __x86_64__

// Both passes rest on vpmaddwd, which applies two neighbouring taps to eight values at once.
[[gnu::target("avx2")]] __m256i add_two_taps(__m256i sums, __m256i value_pairs, const int16_t* weights) {
  int32_t pair = 0;
  std::memcpy(&pair, weights, sizeof pair);
  return _mm256_add_epi32(sums, _mm256_madd_epi16(value_pairs, _mm256_set1_epi32(pair)));
}

[[gnu::target("avx2")]] __m256i to_16_bits(__m256i low, __m256i high, int shift) {
  const __m256i shifts = _mm256_set1_epi32(shift);
  return _mm256_packs_epi32(_mm256_srav_epi32(low, shifts), _mm256_srav_epi32(high, shifts));
}

// Four RGB rows at a time, one in each half of two registers, so that they share the weights.
[[gnu::target("avx2")]] void horizontal_avx2(ImageView from, const Taps& taps, MutableView to) {
  if (from.channels != 3) return horizontal(from, taps, to);
  constexpr int kRows = 4;
  // From r0 g0 b0 r1 g1 b1 ... to the 16-bit pairs r0 r1, g0 g1, b0 b1; and likewise for pixels 2 and 3.
  const __m256i pixels_01 =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
  const __m256i pixels_23 =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
  const __m256i rounding = _mm256_set1_epi32(taps.rounding());
  const int shift = taps.shift;

  // Loads take 16 bytes and stores 4, so the rows are staged where there is room after each.
  const ptrdiff_t in_stride = from.row_bytes() + 16;
  const ptrdiff_t out_stride = to.row_bytes() + 1;
  std::vector<uint8_t> staging(kRows * (in_stride + out_stride));
  uint8_t* const in = staging.data();
  uint8_t* const out = in + kRows * in_stride;

  for (int y = 0; y < to.height; y += kRows) {
    const int rows = std::min(kRows, to.height - y);
    for (int r = 0; r < rows; ++r) std::memcpy(in + r * in_stride, from.row(y + r), from.row_bytes());
    for (int x = 0; x < to.width; ++x) {
      const int16_t* weights = taps.weights_of(x);
      const uint8_t* first = in + 3 * taps.first[x];
      __m256i sums[2] = {rounding, rounding};
      for (int k = 0; k < taps.count[x]; k += Taps::kGroup) {
        for (int half = 0; half < 2; ++half) {
          const uint8_t* upper = first + 3 * k + 2 * half * in_stride;
          const __m256i pixels = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(upper + in_stride),
                                                     reinterpret_cast<const __m128i*>(upper));
          sums[half] = add_two_taps(sums[half], _mm256_shuffle_epi8(pixels, pixels_01), weights + k);
          sums[half] = add_two_taps(sums[half], _mm256_shuffle_epi8(pixels, pixels_23), weights + k + 2);
        }
      }
      const __m256i words = to_16_bits(sums[0], sums[1], shift);
      const __m256i bytes = _mm256_packus_epi16(words, words);
      const int32_t results[kRows] = {_mm256_extract_epi32(bytes, 0), _mm256_extract_epi32(bytes, 4),
                                      _mm256_extract_epi32(bytes, 1), _mm256_extract_epi32(bytes, 5)};
      for (int r = 0; r < kRows; ++r) std::memcpy(out + r * out_stride + 3 * x, &results[r], 4);
    }
    for (int r = 0; r < rows; ++r) std::memcpy(to.row(y + r), out + r * out_stride, to.row_bytes());
  }
}

[[gnu::target("avx2")]] void vertical_avx2(ImageView from, const Taps& taps, MutableView to) {
  constexpr int kBytes = sizeof(__m256i);
  if (to.row_bytes() < kBytes) return vertical(from, taps, to);
  const __m256i zero = _mm256_setzero_si256();
  const __m256i rounding = _mm256_set1_epi32(taps.rounding());
  const int shift = taps.shift;

  for (int y = 0; y < to.height; ++y) {
    const int16_t* weights = taps.weights_of(y);
    const int count = taps.count[y];
    const uint8_t* top = from.row(taps.first[y]);
    for (int start = 0; start < to.row_bytes(); start += kBytes) {
      const int i = std::min(start, to.row_bytes() - kBytes);  // The last block overlaps the one before.
      __m256i sums[4] = {rounding, rounding, rounding, rounding};
      for (int k = 0; k < count; k += 2) {
        // An odd last row is paired with itself, at weight zero.
        const uint8_t* row = top + k * from.stride + i;
        const uint8_t* next_row = k + 1 < count ? row + from.stride : row;
        const __m256i upper = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row));
        const __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(next_row));
        const __m256i low = _mm256_unpacklo_epi8(upper, lower);
        const __m256i high = _mm256_unpackhi_epi8(upper, lower);
        sums[0] = add_two_taps(sums[0], _mm256_unpacklo_epi8(low, zero), weights + k);
        sums[1] = add_two_taps(sums[1], _mm256_unpackhi_epi8(low, zero), weights + k);
        sums[2] = add_two_taps(sums[2], _mm256_unpacklo_epi8(high, zero), weights + k);
        sums[3] = add_two_taps(sums[3], _mm256_unpackhi_epi8(high, zero), weights + k);
      }
      _mm256_storeu_si256(
          reinterpret_cast<__m256i*>(to.row(y) + i),
          _mm256_packus_epi16(to_16_bits(sums[0], sums[1], shift), to_16_bits(sums[2], sums[3], shift)));
    }
  }
}

#endif

}  // namespace

const ResizePasses& portable_passes() {
  static constexpr ResizePasses kPortable{horizontal, vertical};
  return kPortable;
}

const ResizePasses& best_passes() {
#ifdef __x86_64__
  static constexpr ResizePasses kAvx2{horizontal_avx2, vertical_avx2};
  if (__builtin_cpu_supports("avx2")) return kAvx2;
#endif
  return portable_passes();
}

}  // namespace kiln::data
