#pragma once

#include "ops/batch_norm.h"

namespace kiln::ops {

/// The layer norm of x + bias. Only a fusion gives it a bias.
struct LayerNorm {
  Tensor x, bias, gamma, beta, y;
  float epsilon;

  std::string name() const { return bias ? "bias+layer_norm" : "layer_norm"; }
  Tensors inputs() const { return {x, bias, gamma, beta}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

}  // namespace kiln::ops
