#pragma once

#include "cpu/tile.h"
#include "kernels/pool.h"

namespace kiln::cpu {

/// Calls body(pixel, first channel, channel count, values, their offset) to produce each piece of `tensor`.
template <class Body>
void produce(const kernels::PoolShape& shape, int height, int width, void* tensor, const Body& body) {
  parallel_for(shape.batch * height, [&](int64_t line) {
    TileWriter write(shape.dtype, tensor);
    kernels::Pixel pixel{line / height, static_cast<int>(line % height), 0};
    for (; pixel.column < width; ++pixel.column) {
      for (int first = 0; first < shape.channels; first += kTile) {
        const int count = std::min(kTile, shape.channels - first);
        const int64_t offset = (line * width + pixel.column) * shape.channels + first;
        write(offset, count, [&](float* values) { body(pixel, first, count, values, offset); });
      }
    }
  });
}

}  // namespace kiln::cpu
