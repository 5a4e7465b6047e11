#include "ops/primitives/log_softmax.h"

#include "cpu/rows.h"
#include "cpu/tile.h"

namespace kiln {

Tensor log_softmax(Tensor x, int axis) {
  check_floating("log_softmax", x);
  axis = checked_axis("log_softmax", x, axis);
  std::vector<int> swapped = all_axes(x);
  std::swap(swapped[axis], swapped.back());
  const Tensor rows = permute(x, swapped);
  return permute(record(ops::LogSoftmax{rows, like(rows)}).y, swapped);
}

// The CPU's loop.
void kernels::run(const LogSoftmax& k) {
  cpu::parallel_for(k.rows, [&](int64_t row) {
    cpu::TileReader read_x(k.dtype, k.x);
    cpu::TileReader read_dy(k.dtype, k.dy);
    const auto for_tiles = [&](const auto& body) {
      cpu::along_row(row, k.columns, [&](int64_t offset, int length) {
        body(offset, length, read_x(offset, length), read_dy(offset, length));
      });
    };
    float maximum = -INFINITY;
    for_tiles([&](int64_t, int length, const float* x, const float*) {
      maximum = std::max(maximum, *std::max_element(x, x + length));
    });
    double sum = 0;
    double dy_sum = 0;
    for_tiles([&](int64_t, int length, const float* x, const float* dy) {
#pragma omp simd reduction(+ : sum, dy_sum)
      for (int i = 0; i < length; ++i) {
        sum += math::exp(x[i] - maximum);
        dy_sum += dy[i];
      }
    });
    const auto log_sum = static_cast<float>(std::log(sum));
    for_tiles([&](int64_t offset, int length, const float* x, const float* dy) {
      const auto y = [=](int i) { return x[i] - maximum - log_sum; };
      const auto dx = [=](int i) { return dy[i] - math::exp(y(i)) * static_cast<float>(dy_sum); };
      cpu::TileWriter write(k.dtype, k.y);
      k.dy == nullptr ? write.each(offset, length, y) : write.each(offset, length, dx);
    });
  });
}

}  // namespace kiln
