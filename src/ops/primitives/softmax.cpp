#include "ops/primitives/softmax.h"

#include <numeric>

#include "cpu/rows.h"
#include "cpu/tile.h"

namespace kiln {

Tensor softmax(Tensor x, float temperature) {
  check_floating("softmax", x);
  x.graph().check(!x.shape().empty(), "softmax cannot take a scalar");
  x.graph().check(temperature > 0, "softmax takes a positive temperature, not {}", temperature);
  return record(ops::Softmax{x, like(x), temperature}).y;
}

}  // namespace kiln

// The CPU's loops.
namespace kiln::kernels {

using namespace cpu;

void run(const Softmax& k) {
  parallel_for(k.shape.rows, [&](int64_t row) {
    TileReader read(k.shape.dtype, k.x);
    float maximum = -INFINITY;
    along_row(row, k.shape.columns, [&](int64_t offset, int length) {
      const float* x = read(offset, length);
      maximum = std::max(maximum, *std::max_element(x, x + length));
    });
    const auto weight = [&](float x) { return std::exp(k.shape.factor * (x - maximum)); };
    double sum = 0;
    along_row(row, k.shape.columns, [&](int64_t offset, int length) {
      const float* x = read(offset, length);
      for (int i = 0; i < length; ++i) sum += weight(x[i]);
    });
    along_row(row, k.shape.columns, [&](int64_t offset, int length) {
      const float* x = read(offset, length);
      TileWriter(k.shape.dtype, k.y).each(offset, length, [&](int i) {
        return weight(x[i]) / static_cast<float>(sum);
      });
    });
  });
}

void run(const SoftmaxGradient& k) {
  parallel_for(k.shape.rows, [&](int64_t row) {
    TileReader read_y(k.shape.dtype, k.y);
    TileReader read_dy(k.shape.dtype, k.dy);
    double sum = 0;
    along_row(row, k.shape.columns, [&](int64_t offset, int length) {
      const float* y = read_y(offset, length);
      sum = std::inner_product(y, y + length, read_dy(offset, length), sum);
    });
    along_row(row, k.shape.columns, [&](int64_t offset, int length) {
      const float* y = read_y(offset, length);
      const float* dy = read_dy(offset, length);
      TileWriter(k.shape.dtype, k.dx).each(offset, length, [&](int i) {
        return k.shape.factor * y[i] * (dy[i] - static_cast<float>(sum));
      });
    });
  });
}

}  // namespace kiln::kernels
