// Every activation's loop, compiled once. A kernel calls these on a tile that is in the L1 cache, where one
// more pass costs little, and so needs no copy of its own loop for each activation.
#pragma once

#include "kiln/activations.h"

namespace kiln::cpu {

/// y = f(x). y may be x.
void activate(Activation activation, const float* x, float* y, int count);
/// d = f'(x). d may be x.
void derivative(Activation activation, const float* x, float* d, int count);

/// z becomes f(z), and d gets f'(z). The two share their common terms.
void activate_in_place(Activation activation, float* z, float* d, int count);

/// For a loop that has a rectifier built in, and leaves any other activation to the functions above.
inline float built_in_slope(Activation activation) {
  return activation.is<activations::Rectifier>() ? activation.parameter : 1;
}

/// Finishes a tile that such a loop has made: z becomes f(z), and f'(z) goes to `derivatives` if given.
void finish_activation(Activation activation, float* z, int count, DType dtype, void* derivatives,
                       int64_t offset);

}  // namespace kiln::cpu
