// kiln's own ways to convolve, for the passes where they beat oneDNN's, and what they share.
#pragma once

#include <functional>

#include "kernels/library.h"

namespace kiln::cpu {

/// A kernels::Convolution's. The pass writes one of x, filter and y.
struct Operands {
  void* x;
  float* filter;
  void* y;
  const float* shift;
  const void* residual;
  float slope;
  float* scratch;
};

/// One pass of one shape.
struct Method {
  DType activations;  ///< The type of x, y and the residual.
  int64_t scratch_floats;
  std::function<void(const Operands&)> run;
};

/// Work<uint16_t> on bf16 activations, or else Work<float> on fp32.
template <template <class> class Work>
Method method_of(DType activations, const auto&... arguments) {
  const auto method = [](DType dtype, const auto& work) {
    return Method{dtype, work.scratch_floats(), work};
  };
  return activations == DType::bf16 ? method(DType::bf16, Work<uint16_t>(arguments...))
                                    : method(DType::fp32, Work<float>(arguments...));
}

/// Whether winograd() can take this shape, and would save time.
bool suits_winograd(const kernels::ConvShape& shape);
/// Of its products, in any pass.
double winograd_flops(const kernels::ConvShape& shape);
/// The forward pass or data gradient of a 3 x 3 convolution, in a quarter of the multiplications, all in
/// fp32.
Method winograd(kernels::ConvPass pass, const kernels::ConvShape& shape);
Method winograd_filter_gradient(const kernels::ConvShape& shape);

/// Whether patch_filter_gradient() can take this shape, and would save time.
bool suits_patches(const kernels::ConvShape& shape);
/// The filter's gradient as one matrix product: y's gradient, transposed, times the patches of x.
/// `activations` is fp32, or bf16 on a processor that computes in it.
Method patch_filter_gradient(const kernels::ConvShape& shape, DType activations);

}  // namespace kiln::cpu
