#pragma once

#include "ops/conv_shape.h"
#include "ops/internal.h"

namespace kiln::ops {

struct Conv {
  Tensor x, filter, y;
  kernels::ConvShape shape;

  std::string name() const { return conv_name(shape); }
  std::string attributes() const { return "padding " + to_string(shape.padding); }
  Tensors inputs() const { return {x, filter}; }
  Tensors outputs() const { return {y}; }
  double flops() const { return kernels::Convolution{.shape = shape}.flops(); }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

/// One of a convolution's two gradients. The operand whose gradient it is, is left out.
struct ConvGradient {
  Tensor x, filter, dy, result;
  kernels::ConvShape shape;

  std::string name() const { return conv_name(shape) + (x ? "_filter_gradient" : "_data_gradient"); }
  Tensors inputs() const { return {x, filter, dy}; }
  Tensors outputs() const { return {result}; }
  double flops() const { return kernels::Convolution{.shape = shape}.flops(); }
  void lower() const;
};

}  // namespace kiln::ops
