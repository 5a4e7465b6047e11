// Kernels that move elements to other places.
#pragma once

#include "kernels/activation.h"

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

/// y = f(z), for z[n, i, j, c] = x[n, i / factor, j / factor, c] + residual[n, i, j, c]. `residual` may be
/// left out, and y may alias it. For backward, a rectifier's signs are those of y, and any other activation
/// can leave its `derivatives` f'(z).
struct Upsample {
  static constexpr const char* kName = "upsample";
  DType dtype;
  int64_t batch;
  int height;  ///< Of y.
  int width;
  int channels;
  int factor;
  Activation activation;
  const void* x;
  const void* residual;
  void* y;
  void* derivatives;

  KILN_HOST_DEVICE int64_t in_x(int64_t image, int row, int column) const {
    return ((image * (height / factor) + row / factor) * (width / factor) + column / factor) * channels;
  }
};

void run(const Transpose& kernel);
void run(const Upsample& kernel);

void enqueue(const Transpose& kernel, CudaStream stream);
void enqueue(const Upsample& kernel, CudaStream stream);

}  // namespace kiln::kernels
