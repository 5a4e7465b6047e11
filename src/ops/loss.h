#pragma once

#include "ops/internal.h"

namespace kiln::ops {

/// A loss whose kernel also writes the gradient of its input, if it is given that of the loss.
struct Loss : OneLaunch {
  Tensor input, loss;
  /// Results other than the loss that are not flat, and so cannot pass for having a gradient of zero.
  Tensors reported_only;
  size_t d_loss_field, d_input_field;
  /// Set in the launch that backward records: the forward launch's loss, and the two gradients.
  Tensor repeats = {}, d_loss = {}, d_input = {};

  template <class K>
  static Loss of(const Call<K>& draft, Tensor input, Tensor loss, const float* K::*d_loss,
                 void* K::*d_input) {
    return {{draft.node()}, input, loss, {}, draft.field_of(d_loss), draft.field_of(d_input)};
  }

  Loss with_gradients(Tensor of_loss, Tensor of_input) const;
  Tensors differentiable() const { return {input}; }
  void gradient(Gradients& gradients) const;
};

}  // namespace kiln::ops
