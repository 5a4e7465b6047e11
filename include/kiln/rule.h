// An optimizer rule describes one element. The fused update around it owns unscaling, clipping, skipped
// steps, the 16-bit copy of the weights, the EMA, and the storage of `State`. kiln/custom_rule.h says what
// a rule may hold, and kiln/rules.h has more examples.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kiln/host_device.h"

namespace kiln {

/// What a rule is told about the current step and tensor.
struct StepScalars {
  float lr;
  float weight_decay;
  int32_t count = 1;  ///< Of the updates so far, this one included and skipped ones not.

  /// What a moving average that started at 0 is divided by, to take out its bias.
  KILN_HOST_DEVICE float bias_correction(float beta) const {
    return 1 - powf(beta, static_cast<float>(count));
  }
};

/// L2 norms over the element's whole tensor, before this update. A rule asks for them by taking them.
struct TensorNorms {
  float weight = 0;
  float gradient = 0;   ///< Unscaled and clipped.
  float direction = 0;  ///< Of what the rule's `direction` returns, if it has one.

  bool operator==(const TensorNorms&) const = default;
};

/// A tensor seen as a matrix: its first axis by all the others. A vector is one column.
struct TensorShape {
  int32_t rows = 1;
  int32_t columns = 1;
  int32_t axes = 0;

  KILN_HOST_DEVICE int32_t elements() const { return rows * columns; }
};

namespace detail {

struct NoValues {};

template <class Rule>
struct SumsOf : std::type_identity<NoValues> {};
template <class Rule>
requires requires { typename Rule::Sums; }
struct SumsOf<Rule> : std::type_identity<typename Rule::Sums> {};

template <class Rule>
struct ScalarsOf : std::type_identity<NoValues> {};
template <class Rule>
requires requires { typename Rule::Scalars; }
struct ScalarsOf<Rule> : std::type_identity<typename Rule::Scalars> {};

}  // namespace detail

/// All that a rule can be told. It asks for this by taking it in place of StepScalars.
template <class Rule>
struct RuleStep : StepScalars {
  TensorShape tensor;
  /// Of what the rule's `measure` returns, over the element's tensor. In `advance` they are over all tensors.
  typename detail::SumsOf<Rule>::type sums;
  /// As the rule's `advance` left them: in this update, or for `measure` in the one before.
  typename detail::ScalarsOf<Rule>::type scalars;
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
