// An optimizer rule with its type erased. Only the few loops and kernels that call the functor are compiled
// for each rule, wherever it is defined; the graph and the back ends see their addresses.
#pragma once

#include <cstddef>

#include "kernels/common.h"
#include "kernels/rule_calls.h"
#include "kiln/tensor.h"

namespace kiln::kernels {

struct ErasedRule;
struct RuleOperands;

/// Adjacent elements of one tensor, or of several that are told the same, in fp32.
struct RuleRun {
  int count;
  RuleContext context;
  float gradient_factor = 1;
  const float* gradients = nullptr;
  float* weights = nullptr;
  float* slots[kMaxSlots] = {};
};

/// Those that the rule has no use for are null.
struct CpuRule {
  void (*apply)(const ErasedRule&, const RuleRun&) = nullptr;
  /// Writes each element's term of sum i to terms[i].
  void (*measure)(const ErasedRule&, const RuleRun&, float* const* terms) = nullptr;
  void (*advance)(const ErasedRule&, const RuleContext&, float* scalars) = nullptr;
  void (*prepare)(const ErasedRule&, const RuleRun&, float* directions) = nullptr;
  /// Replaces the weights with those to evaluate. It runs on the host, whatever the device.
  void (*evaluate)(const ErasedRule&, const RuleRun&) = nullptr;
};

/// All are null for a rule that was compiled without nvcc.
struct CudaRule {
  using Enqueue = void (*)(const RuleOperands&, CudaStream);
  Enqueue update = nullptr;
  Enqueue measure = nullptr;
  Enqueue advance = nullptr;
  Enqueue prepare = nullptr;
};

/// The members of kiln/matrix_rule.h that record ops. All are null for any other rule.
struct MatrixCode {
  bool (*fits)(const ErasedRule&, const Shape&) = nullptr;
  Tensor (*transform)(const ErasedRule&, Tensor, MatrixStep&) = nullptr;
  int (*interval)(const ErasedRule&) = nullptr;
  void (*refresh)(const ErasedRule&, MatrixStep&) = nullptr;
  bool allows_padding = false;
  bool allows_bf16 = false;
};

/// Defined in cpu/rule_loops.h and kernels/update.cuh.
template <class Rule>
CpuRule cpu_rule();
template <class Rule>
CudaRule cuda_rule();

struct RuleCode {
  int slots;
  int sums;
  int scalars;
  bool knows_tensor;
  bool measures_state;
  bool applies_state;
  MatrixCode matrices;
  CpuRule cpu;
  CudaRule cuda;

  bool is_on_matrices() const { return matrices.transform != nullptr; }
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
MatrixCode matrix_code() {
  MatrixCode code;
  if constexpr (OnMatrices<Rule>) {
    code.fits = [](const ErasedRule& rule, const Shape& shape) -> bool {
      return rule.as<Rule>().fits(shape);
    };
    code.transform = [](const ErasedRule& rule, Tensor directions, MatrixStep& step) -> Tensor {
      return rule.as<Rule>().transform(directions, step);
    };
    if constexpr (requires { &Rule::refresh; }) {
      code.interval = [](const ErasedRule& rule) -> int { return rule.as<Rule>().interval(); };
      code.refresh = [](const ErasedRule& rule, MatrixStep& step) { rule.as<Rule>().refresh(step); };
    }
    code.allows_padding = Rule::kTraits.allows_padding;
    code.allows_bf16 = Rule::kTraits.allows_bf16;
  }
  return code;
}

template <class Floats, int kMost>
concept UpToFloats = std::is_empty_v<Floats> ||
    (alignof(Floats) == alignof(float) && kFloatsIn<Floats> <= kMost);

template <class Rule>
RuleCode rule_code(CpuRule cpu, CudaRule cuda) {
  using Sums = typename kiln::detail::SumsOf<Rule>::type;
  using Scalars = typename kiln::detail::ScalarsOf<Rule>::type;
  static_assert(std::is_trivially_copyable_v<Rule> && sizeof(Rule) <= ErasedRule::kMaxBytes,
                "a rule is copied to the device: keep it to 128 bytes of plain values");
  static_assert(UpToFloats<typename Rule::State, kMaxSlots>,
                "a rule's State holds up to 8 floats, and nothing else");
  static_assert(!HasSums<Rule> || UpToFloats<Sums, kMaxSums>, "a rule's Sums are up to 4 floats");
  static_assert(!HasScalars<Rule> || UpToFloats<Scalars, kMaxScalars>,
                "a rule's Scalars are up to 16 floats");
  static_assert(AppliesState<Rule> || OnMatrices<Rule>,
                "a rule is called as rule(float& weight, State&, float gradient, StepScalars) const");
  static_assert(!(HasSums<Rule> && TakesNorms<Rule>), "a rule has Sums or takes TensorNorms, not both");
  if constexpr (KnowsTensor<Rule> && !TakesNorms<Rule>) {
    static_assert(HasSums<Rule> || std::is_empty_v<Sums>, "a rule with Sums needs measure()");
    static_assert(HasScalars<Rule> || std::is_empty_v<Scalars>, "a rule with Scalars needs advance()");
  }
  return {.slots = kSlotsOf<Rule>,
          .sums = kFloatsIn<TermsOf<Rule>>,
          .scalars = HasScalars<Rule> ? kFloatsIn<Scalars> : 0,
          .knows_tensor = KnowsTensor<Rule>,
          .measures_state = HasSums<Rule> || HasDirection<Rule>,
          .applies_state = AppliesState<Rule>,
          .matrices = matrix_code<Rule>(),
          .cpu = cpu,
          .cuda = cuda};
}

}  // namespace kiln::kernels
