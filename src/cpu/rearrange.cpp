#include "kernels/rearrange.h"

#include "cpu/tile.h"
#include "cpu/transpose.h"

namespace kiln::cpu {

void run(const kernels::Transpose& k) {
  const auto transpose_as = [&]<class Bits>(Bits) {
    transpose(static_cast<const Bits*>(k.x), static_cast<Bits*>(k.y), k.matrices, k.rows, k.columns);
  };
  k.dtype == DType::fp32 ? transpose_as(float{}) : transpose_as(uint16_t{});
}

void run(const kernels::Upsample& k) {
  parallel_for(k.batch * k.height, [&](int64_t line) {
    TileReader read_x(k.dtype, k.x);
    TileReader read_residual(k.dtype, k.residual);
    TileWriter write(k.dtype, k.y);
    const float slope = k.slope;
    for (int column = 0; column < k.width; ++column) {
      const int64_t source = k.in_x(line / k.height, static_cast<int>(line % k.height), column);
      for (int first = 0; first < k.channels; first += kTile) {
        const int count = std::min(kTile, k.channels - first);
        const int64_t offset = (line * k.width + column) * k.channels + first;
        const float* x = read_x(source + first, count);
        const float* residual = read_residual(offset, count);
        write.each(offset, count, [=](int c) { return kernels::activate(x[c] + residual[c], slope); });
      }
    }
  });
}

}  // namespace kiln::cpu
