#include "standin/numbers.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>

namespace kiln::standin {
namespace {

/// Calls `visit` with each element of the array, in packed order.
template <class T>
void for_each(const Layout& layout, T* data, const auto& visit) {
  const auto [sizes, strides] = std::pair(layout.sizes, layout.strides);
  for (int64_t i = 0; i < sizes[0]; ++i) {
    for (int64_t j = 0; j < sizes[1]; ++j) {
      for (int64_t k = 0; k < sizes[2]; ++k) {
        T* row = data + i * strides[0] + j * strides[1] + k * strides[2];
        for (int64_t l = 0; l < sizes[3]; ++l) visit(row[l * strides[3]]);
      }
    }
  }
}

/// Calls `visit` with a value of the C++ type for `number`.
void with_type(Number number, const auto& visit) {
  switch (number) {
    case Number::fp32:
      return visit(float{});
    case Number::fp16:
      return visit(__half{});
    case Number::bf16:
      return visit(__nv_bfloat16{});
  }
}

}  // namespace

size_t Layout::span_bytes() const {
  if (count() == 0) return 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return (last + 1) * size_of(number);
}

std::vector<float> gather(const Layout& layout, const void* data) {
  std::vector<float> values(layout.count());
  float* next = values.data();
  with_type(layout.number, [&]<class T>(T) {
    for_each(layout, static_cast<const T*>(data), [&](T element) { *next++ = static_cast<float>(element); });
  });
  return values;
}

void scatter(std::span<const float> values, float alpha, float beta, const Layout& layout, void* data) {
  const float* next = values.data();
  with_type(layout.number, [&]<class T>(T) {
    for_each(layout, static_cast<T*>(data), [&](T& element) {
      const float scaled = alpha * *next++;
      element = static_cast<T>(beta == 0 ? scaled : scaled + beta * static_cast<float>(element));
    });
  });
}

void round_to_tf32(std::span<float> values) {
  constexpr uint32_t kLastKeptBit = 1 << 13;
  for (float& value : values) {
    if (!std::isfinite(value)) continue;
    value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + kLastKeptBit / 2) & ~(kLastKeptBit - 1));
  }
}

}  // namespace kiln::standin
