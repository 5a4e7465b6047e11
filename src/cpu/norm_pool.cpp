#include "kernels/norm_pool.h"

#include <utility>

#include "cpu/activation.h"
#include "cpu/pixels.h"
#include "kernels/channelwise.h"

namespace kiln::kernels {

using namespace cpu;

void run(const NormPool& k) {
  const auto body = [&](Pixel window, int first, int count, float* y, int64_t offset) {
    TileReader read(k.shape.dtype, k.x);
    alignas(64) float activated[kTile];
    alignas(64) float best[kTile];
    alignas(64) float chosen[kTile];
    alignas(64) int winners[kTile];
    const float* scale = k.scale + first;
    const float* shift = k.shift + first;
    bool started = false;
    k.shape.for_inputs_of(window, [&](int64_t pixel, int place, float) {
      const float* x = read(pixel + first, count);
      const auto z_of = [&](int c) { return scale_shift(x[c], scale[c], shift[c]); };
      const auto compete = [&](const auto& value_of) {
        if (!std::exchange(started, true)) {
#pragma omp simd
          for (int c = 0; c < count; ++c) {
            best[c] = value_of(c);
            chosen[c] = x[c];
            winners[c] = place;
          }
          return;
        }
#pragma omp simd
        for (int c = 0; c < count; ++c) {
          const float candidate = x[c];
          const float value = value_of(c);
          const bool wins = beats(value, best[c]);
          winners[c] = wins ? place : winners[c];
          chosen[c] = wins ? candidate : chosen[c];
          best[c] = wins ? value : best[c];
        }
      };
      // A rectifier keeps the order of its inputs, unlike SiLU, so it is applied to the winner alone.
      if (k.activation.is<Rectifier>()) return compete(z_of);
#pragma omp simd
      for (int c = 0; c < count; ++c) activated[c] = z_of(c);
      activate(k.activation, activated, activated, count);
      compete([&](int c) { return activated[c]; });
    });
    const Rectifier rectify{built_in_slope(k.activation)};
#pragma omp simd
    for (int c = 0; c < count; ++c) y[c] = rectify(best[c]);
    if (k.winners == nullptr) return;
    std::copy_n(winners, count, k.winners + offset);
    TileWriter(k.shape.dtype, k.chosen).each(offset, count, [&](int c) { return chosen[c]; });
  };
  produce(k.shape, k.shape.rows.output, k.shape.columns.output, k.y, body);
}

void run(const NormPoolGradient& k) {
  const auto body = [&](Pixel input, int first, int count, float* dx, int64_t offset) {
    TileReader read_g(k.shape.dtype, k.g);
    alignas(64) float g[kTile];
    std::fill_n(g, count, 0.0F);
    k.shape.for_windows_over(input, [&](int64_t pixel, int place, float) {
      const float* terms = read_g(pixel + first, count);
      const uint8_t* winners = k.winners + pixel + first;
#pragma omp simd
      for (int c = 0; c < count; ++c) {
        const float term = terms[c];
        g[c] += winners[c] == place ? term : 0;
      }
    });
    TileReader read_x(k.shape.dtype, k.x);
    const float* x = read_x(offset, count);
    const float* mean = k.mean + first;
    const float* scale = k.scale + first;
    const float* g_mean = k.corrections + first;
    const float* x_weight = g_mean + k.shape.channels;
#pragma omp simd
    for (int c = 0; c < count; ++c)
      dx[c] = batch_norm_dx(g[c], x[c], mean[c], scale[c], g_mean[c], x_weight[c]);
  };
  produce(k.shape, k.shape.rows.input, k.shape.columns.input, k.dx, body);
}

}  // namespace kiln::kernels
