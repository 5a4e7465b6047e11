#include "cpu/tile.h"

#include "base/half.h"

namespace kiln::cpu {

void widen(DType dtype, const uint16_t* from, float* to, int count) {
  vectorized([=](int64_t) {
    if (dtype == DType::bf16) {
      std::transform(from, from + count, to, [](uint16_t bits) { return from_bf16(bits); });
    } else {
      std::transform(from, from + count, to, [](uint16_t bits) { return from_fp16(bits); });
    }
  });
}

void narrow(DType dtype, const float* from, uint16_t* to, int count) {
  vectorized([=](int64_t) {
    if (dtype == DType::bf16) {
      std::transform(from, from + count, to, [](float value) { return to_bf16(value); });
    } else {
      std::transform(from, from + count, to, [](float value) { return to_fp16(value); });
    }
  });
}

void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count, float factor) {
  for_tiles(count, [=](int64_t offset, int length) {
    TileReader read(from_type, from);
    const float* x = read(offset, length);
    TileWriter(to_type, to).each(offset, length, [=](int i) { return factor * x[i]; });
  });
}

}  // namespace kiln::cpu
