// What a rule's type offers, and the calls of its members for one element. Both back ends loop over these.
#pragma once

#include <cstring>
#include <type_traits>

#include "kiln/rule.h"

namespace kiln {
class MatrixStep;
struct MatrixRule;
}  // namespace kiln

namespace kiln::kernels {

inline constexpr int kMaxSlots = 8;
inline constexpr int kMaxSums = 4;
inline constexpr int kMaxScalars = 16;

/// An empty struct takes one byte, and so has none.
template <class Floats>
inline constexpr int kFloatsIn = int{sizeof(Floats)} / int{sizeof(float)};

template <class Rule>
inline constexpr int kSlotsOf = kFloatsIn<typename Rule::State>;

template <class Rule>
concept TakesNorms =
    std::is_invocable_v<const Rule&, float&, typename Rule::State&, float, RuleStep<Rule>, TensorNorms>;

/// Whether its operator() has a State, which that of a matrix rule may do without.
template <class Rule>
concept AppliesState = TakesNorms<Rule> ||
    std::is_invocable_v<const Rule&, float&, typename Rule::State&, float, RuleStep<Rule>>;

template <class Rule>
concept HasDirection = TakesNorms<Rule> && requires {
  &Rule::direction;
};

template <class Rule>
concept HasSums = requires {
  typename Rule::Sums;
  &Rule::measure;
};

template <class Rule>
concept HasScalars = requires {
  typename Rule::Scalars;
  &Rule::advance;
};

template <class Rule>
concept OnMatrices = std::is_base_of_v<MatrixRule, Rule>;

/// Whether its elements need to know their tensor, which costs a lookup.
template <class Rule>
concept KnowsTensor = OnMatrices<Rule> || HasSums<Rule> ||
    !std::is_invocable_v<const Rule&, float&, typename Rule::State&, float, StepScalars>;

/// What is summed over each tensor. Norms are summed as their squares.
template <class Rule>
using TermsOf = std::conditional_t<HasSums<Rule>, typename kiln::detail::SumsOf<Rule>::type,
                                   std::conditional_t<TakesNorms<Rule>, TensorNorms, kiln::detail::NoValues>>;

/// The struct whose floats are at(0), at(1) and so on.
template <class Floats, class At>
KILN_HOST_DEVICE Floats gather_floats(const At& at) {
  Floats floats{};
  if constexpr (!std::is_empty_v<Floats>) {
    for (int i = 0; i < kFloatsIn<Floats>; ++i) {
      const float value = at(i);
      memcpy(reinterpret_cast<char*>(&floats) + i * sizeof(float), &value, sizeof(float));
    }
  }
  return floats;
}

template <class Floats, class At>
KILN_HOST_DEVICE void scatter_floats(const Floats& floats, const At& at) {
  if constexpr (!std::is_empty_v<Floats>) {
    for (int i = 0; i < kFloatsIn<Floats>; ++i) {
      float value = 0;
      memcpy(&value, reinterpret_cast<const char*>(&floats) + i * sizeof(float), sizeof(float));
      at(i) = value;
    }
  }
}

/// A RuleStep with its type erased. Sums that are not known yet are null.
struct RuleContext {
  StepScalars step;
  TensorShape tensor = {};
  const float* sums = nullptr;
  const float* scalars = nullptr;
};

/// A rule with all that it is told of one tensor. An element's slots are the floats that slot_at refers to.
template <class Rule>
class RuleCalls {
 public:
  using State = typename Rule::State;

  KILN_HOST_DEVICE RuleCalls(const Rule& rule, const RuleContext& context)
      : rule_(rule), step_{context.step, context.tensor, {}, {}} {
    if constexpr (HasScalars<Rule>)
      step_.scalars = gather_floats<typename Rule::Scalars>([&](int i) { return context.scalars[i]; });
    if (context.sums == nullptr) return;
    if constexpr (HasSums<Rule>) {
      step_.sums = gather_floats<typename Rule::Sums>([&](int i) { return context.sums[i]; });
    } else if constexpr (TakesNorms<Rule>) {
      norms_ = gather_floats<TensorNorms>([&](int i) { return sqrtf(context.sums[i]); });
    }
  }

  template <class SlotAt>
  KILN_HOST_DEVICE TermsOf<Rule> measure(float weight, [[maybe_unused]] const SlotAt& slot_at,
                                         float gradient) const {
    if constexpr (HasSums<Rule>) {
      State state = gather_floats<State>(slot_at);
      return rule_.measure(weight, state, gradient, step_);
    } else if constexpr (HasDirection<Rule>) {
      State state = gather_floats<State>(slot_at);
      const float direction = rule_.direction(weight, state, gradient, step_);
      return {weight * weight, gradient * gradient, direction * direction};
    } else {
      return {weight * weight, gradient * gradient};
    }
  }

  KILN_HOST_DEVICE void advance(float* scalars) const {
    auto next = step_.scalars;
    rule_.advance(next, step_);
    scatter_floats(next, [&](int i) -> float& { return scalars[i]; });
  }

  template <class SlotAt>
  KILN_HOST_DEVICE float prepare(const SlotAt& slot_at, float gradient) const {
    State state = gather_floats<State>(slot_at);
    const float direction = rule_.prepare(state, gradient, step_);
    scatter_floats(state, slot_at);
    return direction;
  }

  template <class SlotAt>
  KILN_HOST_DEVICE void apply(float& weight, [[maybe_unused]] const SlotAt& slot_at, float gradient) const {
    if constexpr (AppliesState<Rule>) {
      State state = gather_floats<State>(slot_at);
      if constexpr (TakesNorms<Rule>) {
        rule_(weight, state, gradient, step_, norms_);
      } else {
        rule_(weight, state, gradient, step_);
      }
      scatter_floats(state, slot_at);
    } else {
      rule_(weight, gradient, step_);
    }
  }

  template <class SlotAt>
  float evaluated(float weight, const SlotAt& slot_at) const {
    return rule_.evaluated(weight, gather_floats<State>(slot_at), step_);
  }

 private:
  Rule rule_;
  RuleStep<Rule> step_;
  TensorNorms norms_;
};

}  // namespace kiln::kernels
