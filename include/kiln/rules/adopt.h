#pragma once

#include "kiln/rule.h"

namespace kiln {

/// Taniguchi et al., 2024: Adam that divides by the square as it was before this gradient, and only then
/// takes the mean. The first step only starts the square, since the clip is then 0.
struct Adopt {
  float beta1 = 0.9F;
  float beta2 = 0.9999F;
  float eps = 1e-6F;
  float clip_exp = 0.333F;

  struct State {
    float mean;
    float square;
  };

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step) const {
    gradient += step.weight_decay * weight;
    const float clip = powf(static_cast<float>(step.count - 1), clip_exp);
    const float size = sqrtf(state.square);
    const float scaled = gradient / (size > eps ? size : eps);
    state.mean += (1 - beta1) * ((fabsf(scaled) > clip ? copysignf(clip, scaled) : scaled) - state.mean);
    state.square += (step.count == 1 ? 1 : 1 - beta2) * (gradient * gradient - state.square);
    weight -= step.lr * state.mean;
  }
};

}  // namespace kiln
