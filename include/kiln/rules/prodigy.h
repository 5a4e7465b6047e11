#pragma once

#include "kiln/rule.h"

namespace kiln {

/// Mishchenko and Defazio, 2023: AdamW whose rate is multiplied by d, a growing estimate of the distance from
/// the first weights to the best. A step at a rate of 0 changes nothing.
struct Prodigy {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;
  float d0 = 1e-6F;
  float d_coef = 1;

  struct State {
    float mean;
    float square;
    float gradient_sum;
    float way_back;  ///< To the first weight.
  };
  struct Sums {
    float progress;
    float gradient_sum;
  };
  struct Scalars {
    float d;
    float previous_d;
    float progress;
  };

  KILN_HOST_DEVICE Sums measure(float /*weight*/, State state, float gradient,
                                const RuleStep<Prodigy>& step) const {
    const float weighted = weigh(gradient, fmaxf(step.scalars.d, d0), step.lr);
    return {weighted * state.way_back, fabsf(sqrtf(beta2) * state.gradient_sum + weighted)};
  }

  KILN_HOST_DEVICE void advance(Scalars& scalars, const RuleStep<Prodigy>& step) const {
    scalars.d = scalars.previous_d = fmaxf(scalars.d, d0);
    if (step.lr == 0 || step.sums.gradient_sum == 0) return;
    scalars.progress = sqrtf(beta2) * scalars.progress + step.sums.progress;
    scalars.d = fmaxf(scalars.d, d_coef * scalars.progress / step.sums.gradient_sum);
  }

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient,
                                   const RuleStep<Prodigy>& step) const {
    if (step.lr == 0) return;
    const float d = step.scalars.previous_d;
    state.mean = beta1 * state.mean + (1 - beta1) * d * gradient;
    state.square = beta2 * state.square + (1 - beta2) * (d * gradient) * (d * gradient);
    state.gradient_sum = sqrtf(beta2) * state.gradient_sum + weigh(gradient, d, step.lr);
    const float direction = state.mean / (sqrtf(state.square) + step.scalars.d * eps);
    const float move = step.lr * d * (direction + step.weight_decay * weight);
    weight -= move;
    state.way_back += move;
  }

 private:
  KILN_HOST_DEVICE float weigh(float gradient, float d, float lr) const { return d / d0 * d * lr * gradient; }
};

}  // namespace kiln
