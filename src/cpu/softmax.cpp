#include "kernels/softmax.h"

#include <numeric>

#include "cpu/tile.h"

namespace kiln::cpu {
namespace {

// Calls body(offset, length) for each tile of a row.
template <class Body>
void along_row(const kernels::SoftmaxShape& shape, int64_t row, const Body& body) {
  for (int first = 0; first < shape.columns; first += kTile)
    body(row * shape.columns + first, std::min(kTile, shape.columns - first));
}

}  // namespace

void run(const kernels::Softmax& k) {
  parallel_for(k.shape.rows, [&](int64_t row) {
    TileReader read(k.shape.dtype, k.x);
    float maximum = -INFINITY;
    along_row(k.shape, row, [&](int64_t offset, int length) {
      const float* x = read(offset, length);
      maximum = std::max(maximum, *std::max_element(x, x + length));
    });
    const auto weight = [&](float x) { return std::exp(k.shape.factor * (x - maximum)); };
    double sum = 0;
    along_row(k.shape, row, [&](int64_t offset, int length) {
      const float* x = read(offset, length);
      for (int i = 0; i < length; ++i) sum += weight(x[i]);
    });
    along_row(k.shape, row, [&](int64_t offset, int length) {
      const float* x = read(offset, length);
      TileWriter(k.shape.dtype, k.y).each(offset, length, [&](int i) {
        return weight(x[i]) / static_cast<float>(sum);
      });
    });
  });
}

void run(const kernels::SoftmaxGradient& k) {
  parallel_for(k.shape.rows, [&](int64_t row) {
    TileReader read_y(k.shape.dtype, k.y);
    TileReader read_dy(k.shape.dtype, k.dy);
    double sum = 0;
    along_row(k.shape, row, [&](int64_t offset, int length) {
      const float* y = read_y(offset, length);
      sum = std::inner_product(y, y + length, read_dy(offset, length), sum);
    });
    along_row(k.shape, row, [&](int64_t offset, int length) {
      const float* y = read_y(offset, length);
      const float* dy = read_dy(offset, length);
      TileWriter(k.shape.dtype, k.dx).each(offset, length, [&](int i) {
        return k.shape.factor * y[i] * (dy[i] - static_cast<float>(sum));
      });
    });
  });
}

}  // namespace kiln::cpu
