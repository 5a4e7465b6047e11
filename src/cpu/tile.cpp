#include "cpu/tile.h"

namespace kiln::cpu {

void widen(DType dtype, const uint16_t* from, float* to, int count) {
  vectorized([=](int64_t) { widen_loop(dtype, from, to, count); });
}

void narrow(DType dtype, const float* from, uint16_t* to, int count) {
  vectorized([=](int64_t) { narrow_loop(dtype, from, to, count); });
}

void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count, float factor) {
  for_tiles(count, [=](int64_t offset, int length) {
    TileReader read(from_type, from);
    const float* x = read(offset, length);
    TileWriter(to_type, to).each(offset, length, [=](int i) { return factor * x[i]; });
  });
}

}  // namespace kiln::cpu
