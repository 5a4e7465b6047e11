#pragma once

#include "kiln/matrix_rule.h"
#include "kiln/rules/newton_schulz.h"

namespace kiln {

/// Jordan et al., 2024: momentum whose singular values are all brought near 1. The details are timm's.
struct Muon : MatrixRule {
  static constexpr MatrixTraits kTraits{.allows_padding = true, .allows_bf16 = true};
  float momentum = 0.95F, nesterov = 0, rounds = 5, eps = 1e-7F;
  using State = Sgd::State;

  static bool fits(const Shape& shape) {
    if (shape.size() < 2 || shape.back() == 1) return false;
    const auto [least, most] = std::minmax({shape[0], elements(shape) / shape[0]});
    return least >= 4 && most <= 128 * least;
  }
  KILN_HOST_DEVICE float prepare(State& state, float gradient, StepScalars /*step*/) const {
    state.velocity += (1 - momentum) * (gradient - state.velocity);
    return state.velocity + nesterov * (1 - momentum) * (gradient - state.velocity);
  }
  Tensor transform(Tensor x, MatrixStep& /*step*/) const {
    return newton_schulz(in_precision(x / maximum(sqrt(sum(x * x, {1, 2}, true)), eps)),
                         static_cast<int>(rounds),
                         {{4.0848F, -6.8946F, 2.9270F},
                          {3.9505F, -6.3029F, 2.6377F},
                          {3.7418F, -5.5913F, 2.3037F},
                          {2.8769F, -3.1427F, 1.2046F},
                          {2.8366F, -3.0525F, 1.2012F}});
  }
  // The scale gives the step the size that AdamW's usually has, so that the two can share a rate.
  KILN_HOST_DEVICE void operator()(float& weight, float orthogonal, const RuleStep<Muon>& step) const {
    const int32_t side = step.tensor.rows > step.tensor.columns ? step.tensor.rows : step.tensor.columns;
    weight -= step.lr * (0.2F * sqrtf(static_cast<float>(side)) * orthogonal + step.weight_decay * weight);
  }
};

}  // namespace kiln
