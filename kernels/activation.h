// What the fused kernels know of activations. A rectifier's derivative follows from a sign, so backward needs
// one bit an element, in a `mask`. Any other activation leaves its `derivatives`, in the storage type.
// Backward needs neither where it can form the activation's input again.
#pragma once

#include "kernels/common.h"
#include "kiln/activations.h"

namespace kiln::kernels {

using activations::Rectifier;

/// A flat function passes no gradient, not even an infinite one, as that of sqrt(relu(x)) is below zero.
KILN_HOST_DEVICE inline float gated(float derivative, float dy) {
  return derivative == 0 ? 0 : derivative * dy;
}

/// The gradient ahead of a rectifier, from the one behind it and the sign of its input.
KILN_HOST_DEVICE inline float leak(float dy, bool positive, float slope) {
  return positive ? dy : gated(slope, dy);
}

}  // namespace kiln::kernels
