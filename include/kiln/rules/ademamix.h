#pragma once

#include "kiln/rule.h"

namespace kiln {

/// Pagliardini et al., 2024: AdamW with a second, much slower mean of the gradient.
struct AdEMAMix {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float beta3 = 0.9999F;
  float alpha = 5;  ///< The slow mean's weight.
  float eps = 1e-8F;
  float warmup =
      0;  ///< Steps over which alpha grows from 0, and the slow mean's half-life from the fast one's.

  struct State {
    float mean;
    float square;
    float slow_mean;
  };

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step) const {
    const float grown = fminf(static_cast<float>(step.count) / fmaxf(warmup, 1), 1);
    const float slow_rate = -expm1f(1 / ((1 - grown) / logf(beta1) + grown / logf(beta3)));
    state.mean = beta1 * state.mean + (1 - beta1) * gradient;
    state.square = beta2 * state.square + (1 - beta2) * gradient * gradient;
    state.slow_mean += slow_rate * (gradient - state.slow_mean);
    const float mixed = state.mean * (1 / step.bias_correction(beta1)) + grown * alpha * state.slow_mean;
    const float size = sqrtf(state.square * (1 / step.bias_correction(beta2))) + eps;
    weight -= step.lr * (mixed / size + step.weight_decay * weight);
  }
};

}  // namespace kiln
