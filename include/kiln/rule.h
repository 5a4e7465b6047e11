// An optimizer rule describes one element. The fused update around it owns unscaling, clipping, skipped
// steps, the 16-bit copy of the weights, the EMA, and the storage of `State`.
#pragma once

#include "kiln/host_device.h"

namespace kiln {

/// What a rule is told about the current step and tensor.
struct StepScalars {
  float lr;
  float weight_decay;
};

/// Momentum, Nesterov's or the classical kind, with weight decay added to the gradient.
struct Sgd {
  float momentum = 0.9F;
  bool nesterov = true;

  /// Floats only; they start at 0.
  struct State {
    float velocity;
  };

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step) const {
    gradient += step.weight_decay * weight;
    state.velocity = momentum * state.velocity + gradient;
    weight -= step.lr * (nesterov ? gradient + momentum * state.velocity : state.velocity);
  }
};

}  // namespace kiln
