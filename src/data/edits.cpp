#include "data/edits.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/augment.h"
#include "data/warp.h"

namespace kiln::data {
namespace {

using LevelTable = std::array<uint8_t, 256>;
using LevelCounts = std::array<int64_t, 256>;

LevelTable table_of(const auto& function) {
  LevelTable table{};
  for (int level = 0; level < 256; ++level) table[level] = std::clamp<int64_t>(function(level), 0, 255);
  return table;
}

// The compiler vectorises `function`, as it cannot a table.
void map_levels(MutableView image, const auto& function) {
  const int count = image.row_bytes();
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    for (int i = 0; i < count; ++i) row[i] = function(row[i]);
  }
}

// Maps each channel through the table that `table_for` makes of its histogram.
template <int kChannels>
void map_by_histogram(MutableView image, LevelTable (*table_for)(const LevelCounts&)) {
  const auto for_levels = [image](const auto& visit) {
    for (int y = 0; y < image.height; ++y) {
      uint8_t* row = image.row(y);
      for (int x = 0; x < image.width; ++x) {
        for (int c = 0; c < kChannels; ++c) visit(c, row[x * kChannels + c]);
      }
    }
  };
  std::array<LevelCounts, kChannels> counts{};
  for_levels([&](int c, uint8_t level) { ++counts[c][level]; });
  std::array<LevelTable, kChannels> tables{};
  std::ranges::transform(counts, tables.begin(), table_for);
  for_levels([&](int c, uint8_t& level) { level = tables[c][level]; });
}

void map_by_histogram(MutableView image, LevelTable (*table_for)(const LevelCounts&)) {
  image.channels == 1 ? map_by_histogram<1>(image, table_for) : map_by_histogram<3>(image, table_for);
}

int brightest_in(const LevelCounts& counts) {
  int level = 255;
  while (counts[level] == 0) --level;
  return level;
}

LevelTable stretched_levels(const LevelCounts& counts) {
  int darkest = 0;
  while (counts[darkest] == 0) ++darkest;
  const int span = brightest_in(counts) - darkest;
  if (span == 0) return table_of(std::identity());
  const double gain = 255.0 / span;
  return table_of([=](int level) { return static_cast<int>(level * gain - darkest * gain); });
}

LevelTable equalized_levels(const LevelCounts& counts) {
  const int64_t step = std::reduce(counts.begin(), counts.begin() + brightest_in(counts)) / 255;
  if (step == 0) return table_of(std::identity());
  LevelCounts darker{};
  std::exclusive_scan(counts.begin(), counts.end(), darker.begin(), step / 2);
  return table_of([&](int level) { return darker[level] / step; });
}

// Away from, or toward, the mean of each 3 x 3 square in which the middle counts five times. The rim stays.
void sharpen(ImageView from, MutableView to, float factor) {
  const int step = from.channels;
  const int end = from.row_bytes() - step;
  for (int y = 1; y + 1 < from.height; ++y) {
    const uint8_t* above = from.row(y - 1);
    const uint8_t* own = from.row(y);
    const uint8_t* below = from.row(y + 1);
    uint8_t* __restrict out = to.row(y);
    for (int i = step; i < end; ++i) {
      const auto column = [=](int at) { return above[at] + own[at] + below[at]; };
      const uint16_t sum = column(i - step) + column(i) + column(i + step) + 4 * own[i] + 6;
      out[i] = blend(sum / 13, own[i], factor);
    }
  }
}

// Three box filters, whose outermost taps have a fractional weight, come close to a Gaussian (Gwosdek et al.
// 2011).
void blur_rows(MutableView image, double deviation) {
  constexpr int kPasses = 3;
  const double variance = deviation * deviation / kPasses;
  const auto radius = static_cast<int>((std::sqrt(12 * variance + 1) - 1) / 2);
  const auto rim = static_cast<float>((2 * radius + 1) * (radius * (radius + 1) - 3 * variance) /
                                      (6 * (variance - (radius + 1) * (radius + 1))));
  // With weights of as many bits as Pillow's, a half rounds the same way, and errors do not add up over the
  // passes.
  constexpr uint32_t kWhole = 1 << 24;
  const auto inner = static_cast<uint32_t>(kWhole / (2 * (static_cast<float>(radius) + rim) + 1));
  const uint32_t outer = (kWhole - (2 * radius + 1) * inner) / 2;
  const int step = image.channels;
  std::vector<uint8_t> padded;
  std::vector<uint32_t> sums(image.row_bytes());
  for (int y = 0; y < image.height; ++y) {
    for (int pass = 0; pass < kPasses; ++pass) {
      const uint8_t* row = padded_row(image, y, radius + 1, padded);
      std::ranges::fill(sums, kWhole / 2);
      for (int tap = -radius - 1; tap <= radius + 1; ++tap) {
        const uint32_t weight = std::abs(tap) > radius ? outer : inner;
        for (int i = 0; i < std::ssize(sums); ++i) sums[i] += weight * row[i + tap * step];
      }
      std::ranges::transform(sums, image.row(y), [](uint32_t sum) { return sum / kWhole; });
    }
  }
}

}  // namespace

ImageView Editor::copy_of(ImageView image) {
  copy(image, scratch_.reset(image.shape()));
  return scratch_.view();
}

void Editor::along_columns(MutableView image, const std::function<void(MutableView)>& along_rows) {
  const MutableView turned = scratch_.reset({image.height, image.width, image.channels});
  transpose(image, turned);
  along_rows(turned);
  transpose(turned, image);
}

void Editor::apply(const Edit& edit, MutableView image, const Sampling& sampling) {
  const double amount = edit.amount;
  const auto factor = static_cast<float>(amount);
  const auto whole = static_cast<int>(std::ceil(amount));
  switch (edit.kind) {
    case EditKind::autocontrast:
      return map_by_histogram(image, stretched_levels);
    case EditKind::equalize:
      return map_by_histogram(image, equalized_levels);
    case EditKind::invert:
      return map_levels(image, [](uint8_t level) { return 255 - level; });
    case EditKind::posterize:
      return map_levels(image,
                        [mask = 0xFF00 >> std::clamp(whole, 0, 8)](uint8_t level) { return level & mask; });
    case EditKind::solarize:
      return map_levels(image, [whole](uint8_t level) { return level < whole ? level : 255 - level; });
    case EditKind::solarize_add:
      return map_levels(image, [whole](uint8_t level) { return level < 128 ? level + whole : level; });
    case EditKind::color:
      return adjust_saturation(image, factor);
    case EditKind::contrast:
      return adjust_contrast(image, factor);
    case EditKind::brightness:
      return adjust_brightness(image, factor);
    case EditKind::sharpness:
      return sharpen(copy_of(image), image, factor);
    case EditKind::blur:
      blur_rows(image, amount);
      return along_columns(image, [&](MutableView turned) { blur_rows(turned, amount); });
    case EditKind::rotate:
      return rotate(image, amount, sampling, scratch_);
    case EditKind::shear_x:
      return slide_rows(image, 0, amount, sampling);
    case EditKind::shear_y:
      return along_columns(image, [&](MutableView turned) { slide_rows(turned, 0, amount, sampling); });
    case EditKind::translate_x:
      return slide_rows(image, amount, 0, sampling);
    case EditKind::translate_y:
      return along_columns(image, [&](MutableView turned) { slide_rows(turned, amount, 0, sampling); });
  }
}

}  // namespace kiln::data
