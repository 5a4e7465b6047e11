#include "ops/primitives/experts.h"

#include <numeric>

#include "cpu/tile.h"

namespace kiln {

Tensor mix_experts(Tensor x, Tensor shares) {
  check_image("mix_experts", x);
  check_floating("mix_experts", shares);
  Shape shape = x.shape();
  x.graph().check(shares.shape().size() == 2 && shares.shape()[0] == shape[0] &&
                      shares.dtype() == x.dtype() && x.channels() % shares.channels() == 0,
                  "mix_experts of {} {} needs shares [{}, a divisor of {}] of that type, not {} {}",
                  name_of(x.dtype()), to_string(shape), shape[0], x.channels(), name_of(shares.dtype()),
                  to_string(shares.shape()));
  shape[3] /= shares.channels();
  return record(ops::MixExperts{x, shares, x.graph().temporary({x.dtype(), shape})}).y;
}

}  // namespace kiln

// The CPU's loops.
namespace kiln::kernels {

using namespace cpu;

namespace {

float share_of(const ExpertShape& shape, const void* shares, int64_t image, int expert) {
  return *TileReader(shape.dtype, shares)(image * shape.experts + expert, 1);
}

// Calls body(pixel, first channel, channel count) for each piece of an image.
template <class Body>
void for_pieces(const ExpertShape& shape, const Body& body) {
  for (int pixel = 0; pixel < shape.pixels; ++pixel) {
    for (int first = 0; first < shape.channels; first += kTile)
      body(pixel, first, std::min(kTile, shape.channels - first));
  }
}

}  // namespace

void run(const MixExperts& k) {
  const ExpertShape& shape = k.shape;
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

void run(const MixExpertsGradient& k) {
  const ExpertShape& shape = k.shape;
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

}  // namespace kiln::kernels
