#pragma once

#include "kiln/rules.h"

namespace kiln {

/// Liang et al., 2024: AdamW that moves only the elements whose step agrees with their gradient, and those
/// further by as much.
struct CautiousAdamW {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;

  using State = AdamMoments;
  struct Sums {
    float agreeing;
  };

  KILN_HOST_DEVICE Sums measure(float /*weight*/, State state, float gradient, StepScalars step) const {
    state.advance(gradient, beta1, beta2, eps, step);
    return {state.mean * gradient > 0 ? 1.0F : 0.0F};
  }

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient,
                                   const RuleStep<CautiousAdamW>& step) const {
    const float boost = 1 / fmaxf(step.sums.agreeing / static_cast<float>(step.tensor.elements()), 1e-3F);
    const float direction = state.advance(gradient, beta1, beta2, eps, step);
    weight -= step.lr * ((state.mean * gradient > 0 ? boost : 0) * direction + step.weight_decay * weight);
  }
};

}  // namespace kiln
