// Kernels that treat each element alike. Storage is `dtype`, arithmetic fp32. Outputs may alias inputs.
#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

/// y = activate(a + b); `b` may be left out.
struct AddActivate {
  static constexpr const char* kName = "add_activate";
  DType dtype;
  int64_t count;
  float slope = kNoActivation;
  const void* a;
  const void* b;
  void* y;
};

/// dx = dy where y > 0, and slope * dy elsewhere.
struct ActivationGradient {
  static constexpr const char* kName = "activation_gradient";
  DType dtype;
  int64_t count;
  float slope;
  const void* y;
  const void* dy;
  void* dx;
};

/// y = factor * x, rounded to nearest even.
struct Convert {
  static constexpr const char* kName = "convert";
  DType from;
  DType to;
  int64_t count;
  float factor = 1;
  const void* x;
  void* y;
};

/// y[row, c] = x[row, c - before], or 0 where x has no such channel. y may not alias x.
struct PadChannels {
  static constexpr const char* kName = "pad_channels";
  DType dtype;
  int64_t rows;
  int x_channels;
  int y_channels;
  int before;
  const void* x;
  void* y;
};

void enqueue(const AddActivate& kernel, CudaStream stream);
void enqueue(const ActivationGradient& kernel, CudaStream stream);
void enqueue(const Convert& kernel, CudaStream stream);
void enqueue(const PadChannels& kernel, CudaStream stream);

}  // namespace kiln::kernels
