#pragma once

#include "kiln/rule.h"

namespace kiln {

/// Defazio et al., 2024: schedule-free AdamW. Steps move a point z, the model that is evaluated is z's
/// average x, and the weights that train lie between them, at beta1 x + (1 - beta1) z.
struct ScheduleFree {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;

  struct State {
    float square;
    float lead;  ///< z less the weight. Unlike z itself, it starts at 0 and loses little in bf16.
  };
  struct Scalars {
    float max_lr;
    float steps;  ///< In the average, where each counts as the square of the highest rate up to it.
  };

  KILN_HOST_DEVICE void advance(Scalars& scalars, StepScalars step) const {
    const float growth = step.lr > scalars.max_lr ? scalars.max_lr / step.lr : 1;
    scalars = {fmaxf(scalars.max_lr, step.lr), 1 + scalars.steps * growth * growth};
  }

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient,
                                   const RuleStep<ScheduleFree>& step) const {
    state.square = beta2 * state.square + (1 - beta2) * gradient * gradient;
    const float size = sqrtf(state.square * (1 / step.bias_correction(beta2))) + eps;
    const float move = step.lr * (gradient / size + step.weight_decay * weight);
    const float share = 1 / step.scalars.steps;
    weight += share * state.lead - (1 - beta1 * (1 - share)) * move;
    state.lead = (1 - share) * (state.lead - beta1 * move);
  }

  float evaluated(float weight, const State& state, StepScalars /*step*/) const {
    return weight + (1 - 1 / beta1) * state.lead;
  }
};

}  // namespace kiln
