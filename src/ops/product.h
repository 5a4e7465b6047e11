#pragma once

#include "kernels/library.h"
#include "ops/internal.h"

namespace kiln::ops {

/// The tensors are taken as the matrices that `form` describes, whatever their shapes. Until its gradient is
/// taken, only b may be transposed, and only a shared: a shared b makes one product of the whole batch.
struct Product {
  const char* label;
  Tensor a, b, c;  ///< Without b, it is a times its own transpose, or the other way round.
  kernels::MatMul form;

  std::string name() const { return label; }
  Tensors inputs() const { return {a, b}; }
  Tensors outputs() const { return {c}; }
  double flops() const { return form.flops(); }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

}  // namespace kiln::ops
