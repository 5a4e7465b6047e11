#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

/// The modified Gram-Schmidt method on the few rows of each of `matrices` fp32 matrices.
struct OrthonormalRows {
  static constexpr const char* kName = "orthonormal_rows";
  static constexpr int kMaxRows = 32;
  int64_t matrices;
  int rows;
  int columns;
  const float* x;
  float* y;

  /// What takes a row with this sum of squares to length 1, or leaves it at 0.
  KILN_HOST_DEVICE static float inverse_length(float square) { return square > 0 ? 1 / sqrtf(square) : 0; }
};

void run(const OrthonormalRows& kernel);
void enqueue(const OrthonormalRows& kernel, CudaStream stream);

}  // namespace kiln::kernels
