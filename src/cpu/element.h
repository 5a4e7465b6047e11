// Single elements of a tensor, for loops whose accesses are too scattered for tiles.
#pragma once

#include "cpu/tile.h"

namespace kiln::cpu {

inline float read_element(DType dtype, const void* data, int64_t offset) {
  if (dtype == DType::fp32) return static_cast<const float*>(data)[offset];
  float value = 0;
  widen(dtype, static_cast<const uint16_t*>(data) + offset, &value, 1);
  return value;
}

inline void write_element(DType dtype, void* data, int64_t offset, float value) {
  if (dtype != DType::fp32) return narrow(dtype, &value, static_cast<uint16_t*>(data) + offset, 1);
  static_cast<float*>(data)[offset] = value;
}

}  // namespace kiln::cpu
