// Softmax along the rows of a matrix. The loss has its own, in cross_entropy.h.
#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

struct SoftmaxShape {
  DType dtype;
  int64_t rows;
  int columns;
  float factor;  ///< Positive: 1 / temperature.
};

/// y = softmax(factor * x).
struct Softmax {
  static constexpr const char* kName = "softmax";
  SoftmaxShape shape;
  const void* x;
  void* y;
};

/// dx = factor * y * (dy - the row's sum of y * dy).
struct SoftmaxGradient {
  static constexpr const char* kName = "softmax_gradient";
  SoftmaxShape shape;
  const void* y;
  const void* dy;
  void* dx;
};

void run(const Softmax& kernel);
void run(const SoftmaxGradient& kernel);

void enqueue(const Softmax& kernel, CudaStream stream);
void enqueue(const SoftmaxGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
