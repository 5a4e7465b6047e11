// The oracle's activations, under the names of kiln/activations.h.
#pragma once

#include "kiln/activations.h"
#include "reference/ops.h"

namespace kiln::reference {

// Textbook formulas in float64, which share nothing with the functors.
Array relu6(Array x);
Array sigmoid(Array x);
Array tanh(Array x);
Array softplus(Array x);
Array silu(Array x);
Array gelu(Array x);
Array hard_sigmoid(Array x);
Array hard_swish(Array x);

/// Takes the functor's own value and derivative on trust. So it checks the kernels around any activation,
/// a new one too, and not the activation itself.
Array activate(Array x, Activation activation);

}  // namespace kiln::reference
