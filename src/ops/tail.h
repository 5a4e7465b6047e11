// The tail of a residual block, an add and then an activation, for the kernels that can take it on. They
// have the fields `residual`, `activation` and `y`.
#pragma once

#include "kernels/channelwise.h"
#include "kernels/elementwise.h"
#include "ops/internal.h"

namespace kiln {

template <class Kernel>
bool absorb_tail(Node& self, Node& consumer) {
  using kernels::AddActivate;
  using kernels::ChannelAffine;
  const Call<Kernel> call(self);
  if (!is_identity(call->activation)) return false;
  if (const auto alone = Call<ChannelAffine>::match(consumer); alone && !(*alone)[&ChannelAffine::shift]) {
    call->activation = (*alone)->activation;
    call.writes(&Kernel::y, (*alone)[&ChannelAffine::y]);
    return true;
  }
  const auto next = Call<AddActivate>::match(consumer);
  if (!next) return false;
  if (const Tensor b = (*next)[&AddActivate::b]) {
    if (call[&Kernel::residual]) return false;
    call.reads(&Kernel::residual, b == call[&Kernel::y] ? (*next)[&AddActivate::a] : b);
  }
  call->activation = kernels::Rectifier{(*next)->slope};
  call.writes(&Kernel::y, (*next)[&AddActivate::y]);
  return true;
}

/// The gradient ahead of the activation whose result is `y`.
Tensor gradient_before_activation(Tensor y, float slope, Gradients& gradients);
/// The same from the derivatives that forward kept.
Tensor gradient_before_activation(Tensor y, Activation activation, Tensor derivatives, Gradients& gradients);

}  // namespace kiln
