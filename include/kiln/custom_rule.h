// Adds an optimizer rule of your own. Compile the file that includes this with kiln_kernel_sources(), and
// the rule is fused into the update on both back ends.
//
// A rule is a trivially copyable functor of up to 128 bytes, like those in kiln/rules.h:
//
//   struct State { float ...; };  // Up to 8 slots for each element. They start at 0, and are checkpointed.
//   KILN_HOST_DEVICE void operator()(float& weight, State&, float gradient, StepScalars) const;
//
// With a fifth parameter, a TensorNorms, it is given its tensor's norms. It may then also have
//
//   KILN_HOST_DEVICE float direction(float weight, State&, float gradient, StepScalars) const;
//
// which runs first, on a copy of the state, and whose norm becomes TensorNorms::direction.
//
// Any member may take a `const RuleStep<Rule>&` in place of StepScalars. These are optional, and run in
// order:
//
//   struct Sums { float ...; };     // Up to 4, in place of TensorNorms.
//   KILN_HOST_DEVICE Sums measure(float weight, State, float gradient, StepScalars) const;
//
//   struct Scalars { float ...; };  // Up to 16 for the whole rule. They start at 0, and are checkpointed.
//   KILN_HOST_DEVICE void advance(Scalars&, StepScalars) const;  // Once an update.
//
//   float evaluated(float weight, const State&, StepScalars) const;  // The weight to validate and to serve.
//
// No optional member may be a template or overloaded. For a rule that works on whole matrices, also include
// kiln/matrix_rule.h.
#pragma once

#include "cpu/rule_loops.h"
#include "kiln/rule.h"
#include "kiln/update_rule.h"

#if defined(__CUDACC__) || defined(KILN_EMULATOR)
#include "kernels/update.cuh"
#endif

namespace kiln {

/// Makes `--opt name` known to every command, if called before run_command_line. `rule` is the functor as
/// it is when no flag changes it, and `defaults` has the rate and the decay that suit it.
template <class Rule>
void register_rule(std::string name, const Rule& rule,
                   const std::vector<Hyperparameter<Rule>>& hyperparameters = {},
                   const RuleDefaults& defaults = {}) {
#if defined(__CUDACC__) || defined(KILN_EMULATOR)
  const kernels::CudaRule cuda = kernels::cuda_rule<Rule>();
#else
  const kernels::CudaRule cuda{};
#endif
  static const kernels::RuleCode code = kernels::rule_code<Rule>(kernels::cpu_rule<Rule>(), cuda);
  register_rule(UpdateRule(std::move(name), rule, hyperparameters, code, defaults));
}

}  // namespace kiln
