#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

/// y = x - log(the row's sum of exp(x)). Given `dy`, y is the gradient: dy - softmax(x) * the row's sum of
/// dy.
struct LogSoftmax {
  static constexpr const char* kName = "log_softmax";
  DType dtype;
  int64_t rows;
  int columns;
  const void* x;
  const void* dy;
  void* y;
};

void run(const LogSoftmax& kernel);
void enqueue(const LogSoftmax& kernel, CudaStream stream);

}  // namespace kiln::kernels
