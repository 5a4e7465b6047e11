// kiln's own ways to convolve in fp32, for the passes where they beat oneDNN's, and what they share.
#pragma once

#include <functional>

#include "kernels/library.h"

namespace kiln::cpu {

/// Whether each output pixel comes from the input pixel at its place alone.
inline bool is_pointwise(const kernels::ConvShape& s) {
  return s.filter_height == 1 && s.filter_width == 1 && s.stride == 1 && s.padding == 0;
}

/// A kernels::Convolution's, in fp32. The pass writes one of x, filter and y.
struct Operands {
  float* x;
  float* filter;
  float* y;
  const float* shift;
  const float* residual;
  float slope;
  float* scratch;
};

/// One pass of one shape.
struct Method {
  int64_t scratch_floats;
  std::function<void(const Operands&)> run;
};

/// Whether winograd() can take this shape, and would save time.
bool suits_winograd(const kernels::ConvShape& shape);
/// Any pass of a 3 x 3 convolution, in a quarter of the multiplications.
Method winograd(kernels::ConvPass pass, const kernels::ConvShape& shape);

/// Whether patch_filter_gradient() would save time.
bool suits_patches(const kernels::ConvShape& shape);
/// The filter's gradient as one matrix product: y's gradient, transposed, times the patches of x.
Method patch_filter_gradient(const kernels::ConvShape& shape);

}  // namespace kiln::cpu
