#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kiln {

/// Activations are fp32, bf16 or fp16. The other types carry images, labels, masks and sums.
enum class DType : uint8_t { fp32, bf16, fp16, fp64, int32, uint8 };

constexpr size_t size_of(DType dtype) {
  constexpr size_t kSizes[] = {4, 2, 2, 8, 4, 1};
  return kSizes[static_cast<int>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"fp32", "bf16", "fp16", "fp64", "int32", "uint8"};
  return kNames[static_cast<int>(dtype)];
}

inline constexpr DType kPrecisions[] = {DType::fp32, DType::bf16, DType::fp16};

}  // namespace kiln
