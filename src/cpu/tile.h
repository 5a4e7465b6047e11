// The loops are written for fp32 alone. A 16-bit tensor passes through a tile on the stack, which stays in
// the L1 cache; an fp32 one is used where it lies.
#pragma once

#include "base/half.h"
#include "cpu/parallel.h"

namespace kiln::cpu {

/// For code that is compiled for each vector width already.
inline void widen_loop(DType dtype, const uint16_t* from, float* to, int count) {
  if (dtype == DType::bf16) {
    std::transform(from, from + count, to, [](uint16_t bits) { return from_bf16(bits); });
  } else {
    std::transform(from, from + count, to, [](uint16_t bits) { return from_fp16(bits); });
  }
}

inline void narrow_loop(DType dtype, const float* from, uint16_t* to, int count) {
  if (dtype == DType::bf16) {
    std::transform(from, from + count, to, [](float value) { return to_bf16(value); });
  } else {
    std::transform(from, from + count, to, [](float value) { return to_fp16(value); });
  }
}

/// The same, with the widest vectors.
void widen(DType dtype, const uint16_t* from, float* to, int count);
void narrow(DType dtype, const float* from, uint16_t* to, int count);

/// Converts a whole array, on all threads.
void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count, float factor = 1);

class TileReader {
 public:
  TileReader(DType dtype, const void* data) : dtype_(dtype), data_(data) {}

  /// Up to kTile values, valid until the next call. An operand that was left out reads as zeros.
  const float* operator()(int64_t offset, int count) {
    if (data_ == nullptr) return kZeros;
    if (dtype_ == DType::fp32) return static_cast<const float*>(data_) + offset;
    widen(dtype_, static_cast<const uint16_t*>(data_) + offset, tile_, count);
    return tile_;
  }

 private:
  alignas(64) static constexpr float kZeros[kTile] = {};
  alignas(64) float tile_[kTile];
  DType dtype_;
  const void* data_;
};

class TileWriter {
 public:
  TileWriter(DType dtype, void* data) : dtype_(dtype), data_(data) {}

  /// Has fill(float*) produce up to kTile values. They are dropped if the operand was left out.
  template <class Fill>
  void operator()(int64_t offset, int count, const Fill& fill) {
    const bool direct = data_ != nullptr && dtype_ == DType::fp32;
    fill(direct ? static_cast<float*>(data_) + offset : tile_);
    if (data_ != nullptr && !direct) narrow(dtype_, tile_, static_cast<uint16_t*>(data_) + offset, count);
  }

  /// Stores value_of(0) .. value_of(count - 1).
  template <class ValueOf>
  void each(int64_t offset, int count, const ValueOf& value_of) {
    (*this)(offset, count, [&](float* values) {
#pragma omp simd
      for (int i = 0; i < count; ++i) values[i] = value_of(i);
    });
  }

 private:
  alignas(64) float tile_[kTile];
  DType dtype_;
  void* data_;
};

}  // namespace kiln::cpu
