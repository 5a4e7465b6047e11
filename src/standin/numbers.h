// The libraries compute on packed floats. These move data between that form and the caller's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace kiln::standin {

enum class Number : uint8_t { fp32, fp16, bf16 };

inline size_t size_of(Number number) { return number == Number::fp32 ? 4 : 2; }

/// A strided array. The order of `sizes` is the order of the packed form, whose last index runs fastest.
struct Layout {
  Number number;
  std::array<int64_t, 4> sizes;
  std::array<int64_t, 4> strides;

  int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  /// From the first element to the end of the last.
  size_t span_bytes() const;
};

std::vector<float> gather(const Layout& layout, const void* data);

/// data = alpha * values + beta * data, except that data is not read when beta is zero.
void scatter(std::span<const float> values, float alpha, float beta, const Layout& layout, void* data);

/// Keeps the 10 fraction bits that tensor cores take from an fp32 input.
void round_to_tf32(std::span<float> values);

}  // namespace kiln::standin
