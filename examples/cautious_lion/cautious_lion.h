#pragma once

#include "kiln/custom_rule.h"

// Liang et al., "Cautious Optimizers", 2024, applied to Lion.
struct CautiousLion {
  float beta1 = 0.9F;
  float beta2 = 0.99F;

  struct State {
    float mean;
  };
  struct Sums {
    float agreeing;
  };

  // Lion's sign, or 0 where that goes against the gradient.
  KILN_HOST_DEVICE float masked_sign(State state, float gradient) const {
    const float smoothed = beta1 * state.mean + (1 - beta1) * gradient;
    return smoothed * gradient > 0 ? copysignf(1, smoothed) : 0;
  }

  KILN_HOST_DEVICE Sums measure(float /*weight*/, State state, float gradient,
                                kiln::StepScalars /*step*/) const {
    return {fabsf(masked_sign(state, gradient))};
  }

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient,
                                   const kiln::RuleStep<CautiousLion>& step) const {
    const float share = fmaxf(step.sums.agreeing / static_cast<float>(step.tensor.elements()), 1e-3F);
    weight -= step.lr * (masked_sign(state, gradient) / share + step.weight_decay * weight);
    state.mean = beta2 * state.mean + (1 - beta2) * gradient;
  }
};

inline void register_cautious_lion() {
  kiln::register_rule("clion", CautiousLion{},
                      {{"beta1", &CautiousLion::beta1, 0, 1}, {"beta2", &CautiousLion::beta2, 0, 1}},
                      {.lr = 1e-3, .weight_decay = 0.1});
}
