// An optimizer rule with its type erased. Only the few loops and kernels that call the functor are compiled
// for each rule, wherever it is defined; the graph and the back ends see their addresses.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "kernels/common.h"
#include "kiln/rule.h"

namespace kiln::kernels {

inline constexpr int kMaxSlots = 8;

/// An empty State takes one byte, and so no slot.
template <class Rule>
inline constexpr int kSlotsOf = int{sizeof(typename Rule::State)} / int{sizeof(float)};

template <class Rule>
inline constexpr bool kTakesNorms =
    std::is_invocable_v<const Rule&, float&, typename Rule::State&, float, StepScalars, TensorNorms>;

template <class Rule>
concept HasDirection = requires {
  &Rule::direction;
};

/// The State whose slots are slot_at(0), slot_at(1) and so on.
template <class Rule, class SlotAt>
KILN_HOST_DEVICE typename Rule::State gather_state(const SlotAt& slot_at) {
  typename Rule::State state{};
  if constexpr (kSlotsOf < Rule >> 0) {
    for (int slot = 0; slot < kSlotsOf<Rule>; ++slot)
      memcpy(reinterpret_cast<char*>(&state) + slot * sizeof(float), &slot_at(slot), sizeof(float));
  }
  return state;
}

/// Updates one element, whose slots are the floats that slot_at refers to.
template <class Rule, class SlotAt>
KILN_HOST_DEVICE void apply_rule(const Rule& rule, float& weight, const SlotAt& slot_at, float gradient,
                                 StepScalars step, [[maybe_unused]] TensorNorms norms) {
  typename Rule::State state = gather_state<Rule>(slot_at);
  if constexpr (kTakesNorms<Rule>) {
    rule(weight, state, gradient, step, norms);
  } else {
    rule(weight, state, gradient, step);
  }
  if constexpr (kSlotsOf < Rule >> 0) {
    for (int slot = 0; slot < kSlotsOf<Rule>; ++slot) {
      float value = 0;
      memcpy(&value, reinterpret_cast<const char*>(&state) + slot * sizeof(float), sizeof(float));
      slot_at(slot) = value;
    }
  }
}

struct ErasedRule;
struct MeasureChunks;
struct Update;

/// Adjacent elements that share their scalars, in fp32.
struct RuleRun {
  int count;
  StepScalars step;
  float gradient_factor;
  const float* gradients;
};

struct CpuRule {
  void (*apply)(const ErasedRule&, RuleRun, TensorNorms, float* weights, float* const* slots) = nullptr;
  void (*direct)(const ErasedRule&, RuleRun, const float* weights, const float* const* slots,
                 float* directions) = nullptr;
};

/// Both are null for a rule that was compiled without nvcc.
struct CudaRule {
  void (*update)(const Update&, CudaStream) = nullptr;
  void (*measure)(const MeasureChunks&, CudaStream) = nullptr;
};

/// Defined in cpu/rule_loops.h and kernels/update.cuh.
template <class Rule>
CpuRule cpu_rule();
template <class Rule>
CudaRule cuda_rule();

struct RuleCode {
  int slots;
  bool takes_norms;
  bool has_direction;
  CpuRule cpu;
  CudaRule cuda;
};

struct ErasedRule {
  static constexpr size_t kMaxBytes = 128;
  const RuleCode* code;
  std::byte functor[kMaxBytes];

  template <class Rule>
  Rule as() const {
    Rule rule;
    std::memcpy(static_cast<void*>(&rule), functor, sizeof rule);
    return rule;
  }
};

template <class Rule>
RuleCode rule_code(CpuRule cpu, CudaRule cuda) {
  using State = typename Rule::State;
  static_assert(std::is_trivially_copyable_v<Rule> && sizeof(Rule) <= ErasedRule::kMaxBytes,
                "a rule is copied to the device: keep it to 128 bytes of plain values");
  static_assert(std::is_empty_v<State> || (alignof(State) == alignof(float) && kSlotsOf<Rule> <= kMaxSlots),
                "a rule's State holds up to 8 floats, and nothing else");
  static_assert(kTakesNorms<Rule> || std::is_invocable_v<const Rule&, float&, State&, float, StepScalars>,
                "a rule is called as rule(float& weight, State&, float gradient, StepScalars) const");
  return {kSlotsOf<Rule>, kTakesNorms<Rule>, kTakesNorms<Rule> && HasDirection<Rule>, cpu, cuda};
}

}  // namespace kiln::kernels
