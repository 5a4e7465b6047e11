// A kernel is declared as a plain struct of its arguments: `const` pointers are read, the others written,
// and a null one is an operand left out. The graph fills the struct in. Beside it stand its CPU loop,
// run(kernel), whose results do not depend on the number of threads, and its GPU launcher, enqueue(kernel,
// stream). Nothing lists the kernels: a program that emits one which a back end lacks fails to link.
#pragma once

#include <cmath>
#include <cstdint>

#include "kiln/dtype.h"
#include "kiln/host_device.h"

struct CUstream_st;

namespace kiln::kernels {

/// cudaStream_t, without CUDA's headers.
using CudaStream = CUstream_st*;

/// The most blocks along grid y or z.
inline constexpr int kMaxGridSide = 65535;

KILN_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The most adjacent channels, up to 16 bytes' worth, that every row can be cut into.
constexpr int vector_width(DType dtype, int channels) {
  int width = static_cast<int>(16 / size_of(dtype));
  while (channels % width != 0) width /= 2;
  return width;
}

}  // namespace kiln::kernels
