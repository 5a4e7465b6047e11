#include "kernels/experts.h"

#include <numeric>

#include "cpu/tile.h"

namespace kiln::cpu {
namespace {

float share_of(const kernels::ExpertShape& shape, const void* shares, int64_t image, int expert) {
  return *TileReader(shape.dtype, shares)(image * shape.experts + expert, 1);
}

// Calls body(pixel, first channel, channel count) for each piece of an image.
template <class Body>
void for_pieces(const kernels::ExpertShape& shape, const Body& body) {
  for (int pixel = 0; pixel < shape.pixels; ++pixel) {
    for (int first = 0; first < shape.channels; first += kTile)
      body(pixel, first, std::min(kTile, shape.channels - first));
  }
}

}  // namespace

void run(const kernels::MixExperts& k) {
  const kernels::ExpertShape& shape = k.shape;
  parallel_for(shape.batch, [&](int64_t image) {
    TileReader read(shape.dtype, k.x);
    TileWriter write(shape.dtype, k.y);
    for_pieces(shape, [&](int pixel, int first, int count) {
      write(shape.in_y(image, pixel) + first, count, [&](float* sum) {
        for (int expert = 0; expert < shape.experts; ++expert) {
          const float share = share_of(shape, k.shares, image, expert);
          const float* x = read(shape.in_x(image, pixel, expert) + first, count);
#pragma omp simd
          for (int c = 0; c < count; ++c) sum[c] = (expert > 0 ? sum[c] : 0) + share * x[c];
        }
      });
    });
  });
}

void run(const kernels::MixExpertsGradient& k) {
  const kernels::ExpertShape& shape = k.shape;
  parallel_for(shape.batch * shape.experts, [&](int64_t item) {
    const int64_t image = item / shape.experts;
    const int expert = static_cast<int>(item % shape.experts);
    const float share = share_of(shape, k.shares, image, expert);
    TileReader read_x(shape.dtype, k.x);
    TileReader read_dy(shape.dtype, k.dy);
    TileWriter write(shape.dtype, k.dx);
    alignas(64) float sums[kTile] = {};  // One a channel, so that no vector is reduced until the end.
    for_pieces(shape, [&](int pixel, int first, int count) {
      const int64_t offset = shape.in_x(image, pixel, expert) + first;
      const float* x = read_x(offset, count);
      const float* dy = read_dy(shape.in_y(image, pixel) + first, count);
      write.each(offset, count, [&](int c) {
        sums[c] += dy[c] * x[c];
        return share * dy[c];
      });
    });
    const double sum = std::accumulate(sums, sums + std::min(kTile, shape.channels), 0.0);
    TileWriter(shape.dtype, k.d_shares).each(item, 1, [=](int) { return static_cast<float>(sum); });
  });
}

}  // namespace kiln::cpu
