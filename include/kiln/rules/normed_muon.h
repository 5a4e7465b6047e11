#pragma once

#include "kiln/rules/muon.h"

namespace kiln {

/// Muon as the CIFAR-10 speedrun has it (Jordan, 2024). Before each step, a matrix is rescaled so that its
/// rows have a mean square norm of 1. That takes the place of weight decay, and suits a filter before a batch
/// norm.
struct NormedMuon : MatrixRule {
  static constexpr MatrixTraits kTraits = Muon::kTraits;
  float momentum = 0.6F;
  float rounds = 3;
  float eps = 1e-7F;

  using State = Sgd::State;
  struct Sums {
    float weight_square;
  };

  static bool fits(const Shape& shape) { return shape.size() == 4; }

  KILN_HOST_DEVICE Sums measure(float weight, State /*state*/, float /*gradient*/,
                                StepScalars /*step*/) const {
    return {weight * weight};
  }

  KILN_HOST_DEVICE float prepare(State& state, float gradient, StepScalars /*step*/) const {
    state.velocity = momentum * state.velocity + gradient;
    return gradient + momentum * state.velocity;
  }

  Tensor transform(Tensor x, MatrixStep& /*step*/) const {
    return newton_schulz(in_precision(x / maximum(sqrt(sum(x * x, {1, 2}, true)), eps)),
                         static_cast<int>(rounds), {{3.4445F, -4.7750F, 2.0315F}});
  }

  KILN_HOST_DEVICE void operator()(float& weight, float orthogonal, const RuleStep<NormedMuon>& step) const {
    const float scale = sqrtf(static_cast<float>(step.tensor.rows) / fmaxf(step.sums.weight_square, 1e-20F));
    weight = scale * weight - step.lr * orthogonal;
  }
};

}  // namespace kiln
