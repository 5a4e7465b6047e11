// The tail of a residual block, an add and then an activation, for the kernels that can take it on. They
// have the fields `residual`, `slope` and `y`.
#pragma once

#include "kernels/elementwise.h"
#include "ops/internal.h"

namespace kiln {

template <class Kernel>
bool absorb_tail(Node& self, Node& consumer) {
  using kernels::AddActivate;
  const Call<Kernel> call(self);
  const auto next = Call<AddActivate>::match(consumer);
  if (!next || call->slope != kernels::kNoActivation) return false;
  if (const Tensor b = (*next)[&AddActivate::b]) {
    if (call[&Kernel::residual]) return false;
    call.reads(&Kernel::residual, b == call[&Kernel::y] ? (*next)[&AddActivate::a] : b);
  }
  call->slope = (*next)->slope;
  call.writes(&Kernel::y, (*next)[&AddActivate::y]);
  return true;
}

/// The gradient ahead of the activation whose result is `y`.
Tensor gradient_before_activation(Tensor y, float slope, Gradients& gradients);

}  // namespace kiln
