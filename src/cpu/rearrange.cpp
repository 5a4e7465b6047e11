#include "kernels/rearrange.h"

#include "cpu/activation.h"
#include "cpu/tile.h"
#include "cpu/transpose.h"

namespace kiln::kernels {

using namespace cpu;

void run(const Transpose& k) {
  const auto transpose_as = [&]<class Bits>(Bits) {
    transpose(static_cast<const Bits*>(k.x), static_cast<Bits*>(k.y), k.matrices, k.rows, k.columns);
  };
  k.dtype == DType::fp32 ? transpose_as(float{}) : transpose_as(uint16_t{});
}

void run(const Upsample& k) {
  parallel_for(k.batch * k.height, [&](int64_t line) {
    TileReader read_x(k.dtype, k.x);
    TileReader read_residual(k.dtype, k.residual);
    TileWriter write(k.dtype, k.y);
    const Rectifier rectify{built_in_slope(k.activation)};
    for (int column = 0; column < k.width; ++column) {
      const int64_t source = k.in_x(line / k.height, static_cast<int>(line % k.height), column);
      for (int first = 0; first < k.channels; first += kTile) {
        const int count = std::min(kTile, k.channels - first);
        const int64_t offset = (line * k.width + column) * k.channels + first;
        const float* x = read_x(source + first, count);
        const float* residual = read_residual(offset, count);
        write(offset, count, [&](float* y) {
#pragma omp simd
          for (int c = 0; c < count; ++c) y[c] = rectify(x[c] + residual[c]);
          finish_activation(k.activation, y, count, k.dtype, k.derivatives, offset);
        });
      }
    }
  });
}

}  // namespace kiln::kernels
