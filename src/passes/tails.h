// The tail of a residual block: an add, and then an activation.
#pragma once

#include "ops/batch_norm.h"

namespace kiln {

/// y = activation(x + residual), where the residual may be left out.
struct Tail {
  Tensor residual;
  Activation activation;
  Tensor y;

  /// As much of a tail as follows `x`. With none, y is x.
  static Tail after(Tensor x);
  /// Such as "+add+relu".
  std::string suffix() const;
};

namespace ops {

/// A batch norm or a bias with its tail, as one kernels::ChannelAffine.
struct AffineTail {
  Affine affine;
  Tail tail;
  /// The residual's own batch norm, if the kernel applies that too. The residual is then that norm's x.
  Affine shortcut;
  /// What backward needs of the activation, if it cannot form the activation's input again.
  Tensor mask, derivatives;

  static AffineTail of(const Affine& affine, const Tail& tail, const Affine& shortcut = {});

  std::string name() const;
  Tensors inputs() const;
  Tensors outputs() const { return {tail.y, mask, derivatives}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

}  // namespace ops
}  // namespace kiln
