#include "kernels/elementwise.h"

#include <cstring>
#include <span>

#include "cpu/rows.h"
#include "cpu/tile.h"
#include "kernels/images.h"

namespace kiln::kernels {

using namespace cpu;

void run(const Convert& k) { convert(k.from, k.x, k.to, k.y, k.count, k.factor); }

void run(const Dropout& k) {
  constexpr int kBlock = NoiseBlock::kSize;
  static_assert(kTile % kBlock == 0);
  for_tiles(k.count, [&](int64_t offset, int length) {
    alignas(64) uint32_t draws[kTile];
    for (int first = 0; first < length; first += kBlock) {
      const NoiseBlock block = k.draws_around(offset + first);
      for (int i = 0; i < kBlock; ++i) draws[first + i] = block[i];
    }
    TileReader read(k.dtype, k.x);
    const float* x = read(offset, length);
    TileWriter(k.dtype, k.y).each(offset, length, [&draws, x, k](int i) {
      return k.factor(draws[i]) * x[i];
    });
  });
}

void run(const ScaleRows& k) {
  for_tiles(k.rows * k.columns, [&](int64_t offset, int length) {
    TileReader read(k.dtype, k.x);
    const float* x = read(offset, length);
    TileWriter(k.dtype, k.y).each(offset, length, [&](int i) {
      return k.scale[(offset + i) / k.columns] * x[i];
    });
  });
}

void run(const PadChannels& k) {
  const size_t size = size_of(k.dtype);
  for_row_runs(k.rows, k.y_channels, [&](int64_t row, int64_t begin, int64_t end) {
    const int64_t first = std::clamp<int64_t>(k.before, begin, end);
    const int64_t last = std::clamp<int64_t>(k.before + k.x_channels, first, end);
    std::byte* y = static_cast<std::byte*>(k.y) + row * k.y_channels * size;
    std::fill(y + begin * size, y + first * size, std::byte{});
    std::fill(y + last * size, y + end * size, std::byte{});
    if (first == last) return;
    std::memcpy(y + first * size,
                static_cast<const std::byte*>(k.x) + (row * k.x_channels + first - k.before) * size,
                (last - first) * size);
  });
}

void run(const FitMatrices& k) {
  for (const FitMatrices::Matrix& m : std::span(k.matrices, k.count)) {
    const size_t size = size_of(m.dtype);
    std::memset(m.y, 0, size * m.y_rows * m.y_columns);
    for (int row = 0; row < std::min(m.x_rows, m.y_rows); ++row) {
      std::memcpy(static_cast<std::byte*>(m.y) + size * row * m.y_columns,
                  static_cast<const std::byte*>(m.x) + size * row * m.x_columns,
                  size * std::min(m.x_columns, m.y_columns));
    }
  }
}

void run(const MeasureImages& k) {
  parallel_for(k.batch, [&](int64_t image) {
    int64_t sum = 0;
    int64_t sum_of_squares = 0;
    for (const uint8_t level : std::span(k.images + image * k.count, k.count)) {
      sum += level;
      sum_of_squares += level * level;
    }
    k.finish(image, sum, sum_of_squares);
  });
}

namespace {

constexpr int kRgb = 3;

// Whether an image is RGB, and has only to be mapped by channel. Most are.
bool is_plain(const NormalizeImages& k, int64_t image) {
  const ImageMix mix = k.mixes != nullptr ? k.mixes[image] : ImageMix{};
  return k.cells.side == 1 && k.channels == kRgb && k.y_channels == kRgb && k.colors == nullptr &&
         k.by_position == nullptr && k.by_image == nullptr && mix.weight == 1 && mix.left >= mix.right;
}

void fill_plain(const NormalizeImages& k, int64_t offset, int pixels, float* values) {
  const uint8_t* levels = k.images + offset;
  const std::array maps{k.by_channel[0], k.by_channel[1], k.by_channel[2]};
#pragma omp simd
  for (int i = 0; i < pixels; ++i) {
    for (int c = 0; c < kRgb; ++c) values[kRgb * i + c] = maps[c](levels[kRgb * i + c]);
  }
}

}  // namespace

void run(const NormalizeImages& k) {
  const int slots_per_tile = kTile / k.y_channels;
  const int slots = k.cells.slots_per_row();
  parallel_for(k.batch * k.cells.height, [&](int64_t line) {
    TileWriter write(k.dtype, k.y);
    const int64_t image = line / k.cells.height;
    const int row = static_cast<int>(line % k.cells.height);
    for (int first = 0; first < slots; first += slots_per_tile) {
      const int count = std::min(slots_per_tile, slots - first);
      write((line * slots + first) * k.y_channels, count * k.y_channels, [&](float* values) {
        if (is_plain(k, image)) return fill_plain(k, (line * slots + first) * kRgb, count, values);
        for (int i = 0; i < count; ++i)
          k.fill_slot(image, row, first + i, k.y_channels, values + i * k.y_channels);
      });
    }
  });
}

}  // namespace kiln::kernels
