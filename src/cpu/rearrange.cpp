#include "kernels/rearrange.h"

#include "cpu/tile.h"

namespace kiln::cpu {
namespace {

// Takes a band of x's rows at a time, whose cache lines are then each loaded once.
template <class Bits>
void transpose(const kernels::Transpose& k) {
  constexpr int64_t kBand = 32;
  const int64_t bands = kernels::ceil_div(k.rows, kBand);
  parallel_for(k.matrices * bands, [&](int64_t item) {
    const int64_t start = item / bands * k.rows * k.columns;
    const int64_t top = item % bands * kBand;
    const Bits* x = static_cast<const Bits*>(k.x) + start;
    Bits* y = static_cast<Bits*>(k.y) + start;
    for (int64_t column = 0; column < k.columns; ++column) {
      for (int64_t row = top; row < std::min(top + kBand, k.rows); ++row)
        y[column * k.rows + row] = x[row * k.columns + column];
    }
  });
}

}  // namespace

void run(const kernels::Transpose& k) {
  k.dtype == DType::fp32 ? transpose<float>(k) : transpose<uint16_t>(k);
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
