// What the fused kernels know of activations. A rectifier's derivative follows from a sign, so backward needs
// one bit an element, in a `mask`. Any other activation leaves its `derivatives`, in the storage type.
// Backward needs neither where it can form the activation's input again.
#pragma once

#include "kernels/common.h"
#include "kiln/activations.h"

namespace kiln::kernels {

using activations::Rectifier;

/// The gradient ahead of a rectifier, from the one behind it and the sign of its input.
KILN_HOST_DEVICE inline float leak(float dy, bool positive, float slope) {
  return positive ? dy : dy * slope;
}

}  // namespace kiln::kernels
