#include "kernels/rearrange.h"

#include <cstring>

#include "cpu/activation.h"
#include "cpu/rows.h"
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

void run(const Permute& k) {
  const auto gather_as = [&]<class Bits>(Bits) {
    const uint32_t columns = k.extents[Permute::kLast];
    const int64_t stride = k.strides[Permute::kLast];
    for_row_runs(k.count / columns, columns, [&](int64_t row, int64_t begin, int64_t end) {
      const Bits* x = static_cast<const Bits*>(k.x) + k.in_x(static_cast<uint32_t>(row * columns));
      Bits* y = static_cast<Bits*>(k.y) + row * columns;
      for (int64_t column = begin; column < end; ++column) y[column] = x[column * stride];
    });
  };
  k.dtype == DType::fp32 ? gather_as(float{}) : gather_as(uint16_t{});
}

void run(const Concat& k) {
  const size_t size = size_of(k.dtype);
  const int columns = k.starts[k.count];
  for_row_runs(k.rows, columns, [&](int64_t row, int64_t begin, int64_t end) {
    for (int part = 0; part < k.count; ++part) {
      const int start = k.starts[part];
      const int64_t first = std::max<int64_t>(begin, start);
      const int64_t length = std::min<int64_t>(end, k.starts[part + 1]) - first;
      if (length <= 0) continue;
      const int64_t source = row * (k.starts[part + 1] - start) + first - start;
      std::memcpy(static_cast<std::byte*>(k.y) + (row * columns + first) * size,
                  static_cast<const std::byte*>(k.parts[part]) + source * size, length * size);
    }
  });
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
