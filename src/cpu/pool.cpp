#include "kernels/pool.h"

#include <utility>

#include "cpu/pixels.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

void add_scaled(float* sum, const float* values, float factor, int count) {
#pragma omp simd
  for (int c = 0; c < count; ++c) sum[c] += factor * values[c];
}

}  // namespace

void run(const MaxPool& k) {
  const auto body = [&](Pixel window, int first, int count, float* best, int64_t offset) {
    TileReader read(k.shape.dtype, k.x);
    alignas(64) int winners[kTile];
    bool started = false;
    k.shape.for_inputs_of(window, [&](int64_t pixel, int place, float) {
      const float* x = read(pixel + first, count);
      if (!std::exchange(started, true)) {
        std::copy_n(x, count, best);
        std::fill_n(winners, count, place);
        return;
      }
#pragma omp simd
      for (int c = 0; c < count; ++c) {
        const bool wins = beats(x[c], best[c]);
        winners[c] = wins ? place : winners[c];
        best[c] = wins ? x[c] : best[c];
      }
    });
    if (k.winners != nullptr) std::copy_n(winners, count, k.winners + offset);
  };
  produce(k.shape, k.shape.rows.output, k.shape.columns.output, k.y, body);
}

void run(const AveragePool& k) {
  const auto body = [&](Pixel window, int first, int count, float* mean, int64_t) {
    TileReader read(k.shape.dtype, k.x);
    std::fill_n(mean, count, 0.0F);
    k.shape.for_inputs_of(window, [&](int64_t pixel, int, float share) {
      add_scaled(mean, read(pixel + first, count), k.factor * share, count);
    });
  };
  produce(k.shape, k.shape.rows.output, k.shape.columns.output, k.y, body);
}

void run(const PoolGradient& k) {
  const auto body = [&](Pixel input, int first, int count, float* sum, int64_t) {
    TileReader read(k.shape.dtype, k.dy);
    std::fill_n(sum, count, 0.0F);
    k.shape.for_windows_over(input, [&](int64_t pixel, int place, float share) {
      const float* dy = read(pixel + first, count);
      if (k.winners == nullptr) return add_scaled(sum, dy, share, count);
      const uint8_t* winners = k.winners + pixel + first;
#pragma omp simd
      for (int c = 0; c < count; ++c) {
        const float term = dy[c];
        sum[c] += winners[c] == place ? term : 0;
      }
    });
  };
  produce(k.shape, k.shape.rows.input, k.shape.columns.input, k.dx, body);
}

}  // namespace kiln::kernels
