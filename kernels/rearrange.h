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

/// y[i0, ..., i5] = x[i0 * strides[0] + ... + i5 * strides[5]]. A y with fewer axes begins with ones.
struct Permute {
  static constexpr const char* kName = "permute";
  static constexpr int kAxes = 6;
  static constexpr int kLast = kAxes - 1;
  DType dtype;
  uint32_t count;
  uint32_t extents[kAxes];
  uint32_t strides[kAxes];
  const void* x;
  void* y;

  KILN_HOST_DEVICE uint32_t in_x(uint32_t in_y) const {
    uint32_t offset = 0;
    for (int axis = kLast; axis >= 0; --axis) {
      offset += in_y % extents[axis] * strides[axis];
      in_y /= extents[axis];
    }
    return offset;
  }
};

/// Each row of y is the same rows of the parts, side by side.
struct Concat {
  static constexpr const char* kName = "concat";
  static constexpr int kMaxParts = 16;
  DType dtype;
  int64_t rows;
  int count;
  int starts[kMaxParts + 1];  ///< The column of y where each part begins, and then the width of y.
  const void* parts[kMaxParts];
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
void run(const Permute& kernel);
void run(const Concat& kernel);
void run(const Upsample& kernel);

void enqueue(const Transpose& kernel, CudaStream stream);
void enqueue(const Permute& kernel, CudaStream stream);
void enqueue(const Concat& kernel, CudaStream stream);
void enqueue(const Upsample& kernel, CudaStream stream);

}  // namespace kiln::kernels
