// What the kernel of a custom op is given, and the form in which the back ends take it. See custom_op.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kiln/dtype.h"
#include "kiln/host_device.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

struct CUstream_st;

namespace kiln {

/// cudaStream_t, without CUDA's headers.
using CudaStream = CUstream_st*;

float widen_fp16(uint16_t bits);

/// A tensor's elements in row-major order, on the device that the kernel runs on.
struct Input {
  const void* data;
  int64_t count;
  DType dtype;

  /// For fp32, bf16 and fp16. Cast `data` for the other types.
  KILN_HOST_DEVICE float operator[](int64_t index) const {
    if (dtype == DType::fp32) return static_cast<const float*>(data)[index];
    const uint16_t bits = static_cast<const uint16_t*>(data)[index];
#ifdef __CUDA_ARCH__
    if (dtype == DType::fp16) return __half2float(__ushort_as_half(bits));
#else
    if (dtype == DType::fp16) return widen_fp16(bits);
#endif
    const uint32_t wide = uint32_t{bits} << 16;
    float value = 0;
    memcpy(&value, &wide, sizeof value);
    return value;
  }
};

struct Output {
  void* data;
  int64_t count;
  DType dtype;
};

struct CustomKernel {
  static constexpr const char* kName = "custom";
  static constexpr size_t kMaxInputs = 8;
  static constexpr size_t kMaxBytes = 256;
  const char* own_name;
  /// Computes `count` elements from `first` on.
  void (*on_cpu)(const CustomKernel&, int64_t first, int count, float* values);
  /// Null if the kernel was compiled without nvcc.
  void (*on_gpu)(const CustomKernel&, CudaStream);
  std::byte functor[kMaxBytes];
  Input inputs[kMaxInputs];
  Output result;

  const char* name() const { return own_name; }
};

}  // namespace kiln
