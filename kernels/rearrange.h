// Kernels that move elements to other places.
#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

/// y[m, column, row] = x[m, row, column] for each of `matrices`.
struct Transpose {
  static constexpr const char* kName = "transpose";
  DType dtype;
  int64_t matrices;
  int64_t rows;
  int64_t columns;
  const void* x;
  void* y;
};

/// y[n, row, column, c] = activate(x[n, row / factor, column / factor, c] + residual[n, row, column, c]).
/// `residual` may be left out, and y may alias it. Bytes for an element of y in 16 bits: 4 + 2 / factor^2,
/// where separate upsampling, add and ReLU kernels move 12 + 2 / factor^2.
struct Upsample {
  static constexpr const char* kName = "upsample";
  DType dtype;
  int64_t batch;
  int height;  ///< Of y.
  int width;
  int channels;
  int factor;
  float slope = kNoActivation;
  const void* x;
  const void* residual;
  void* y;

  KILN_HOST_DEVICE int64_t in_x(int64_t image, int row, int column) const {
    return ((image * (height / factor) + row / factor) * (width / factor) + column / factor) * channels;
  }
};

void enqueue(const Transpose& kernel, CudaStream stream);
void enqueue(const Upsample& kernel, CudaStream stream);

}  // namespace kiln::kernels
