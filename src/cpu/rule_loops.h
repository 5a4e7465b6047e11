// The loops of the update that call the rule. All else is in update.cpp, compiled once for every rule.
#pragma once

#include "cpu/parallel.h"
#include "kernels/rule.h"

namespace kiln::cpu {

/// Calls each(calls, run, i, slot_at) for every element i.
template <class Rule, class Each>
void for_elements(const kernels::ErasedRule& erased, const kernels::RuleRun& shared_run, const Each& each) {
  vectorized([&](int64_t) {
    // Copies that no store can reach, so that work on them alone leaves the loop.
    const kernels::RuleRun run = shared_run;
    const kernels::RuleCalls<Rule> calls(erased.as<Rule>(), run.context);
#pragma GCC ivdep
    for (int i = 0; i < run.count; ++i)
      each(calls, run, i, [&](int slot) -> float& { return run.slots[slot][i]; });
  });
}

}  // namespace kiln::cpu

template <class Rule>
kiln::kernels::CpuRule kiln::kernels::cpu_rule() {
  using Calls = RuleCalls<Rule>;
  CpuRule code;
  code.apply = [](const ErasedRule& rule, const RuleRun& elements) {
    cpu::for_elements<Rule>(rule, elements, [](const Calls& calls, const RuleRun& run, int i, auto slot_at) {
      float weight = run.weights[i];
      calls.apply(weight, slot_at, run.gradients[i] * run.gradient_factor);
      run.weights[i] = weight;
    });
  };
  if constexpr (HasSums<Rule> || TakesNorms<Rule>) {
    code.measure = [](const ErasedRule& rule, const RuleRun& elements, float* const* terms) {
      cpu::for_elements<Rule>(
          rule, elements, [=](const Calls& calls, const RuleRun& run, int i, auto slot_at) {
            scatter_floats(calls.measure(run.weights[i], slot_at, run.gradients[i] * run.gradient_factor),
                           [&](int sum) -> float& { return terms[sum][i]; });
          });
    };
  }
  if constexpr (HasScalars<Rule>) {
    code.advance = [](const ErasedRule& rule, const RuleContext& context, float* scalars) {
      Calls(rule.as<Rule>(), context).advance(scalars);
    };
  }
  if constexpr (OnMatrices<Rule>) {
    code.prepare = [](const ErasedRule& rule, const RuleRun& elements, float* directions) {
      cpu::for_elements<Rule>(
          rule, elements, [=](const Calls& calls, const RuleRun& run, int i, auto slot_at) {
            directions[i] = calls.prepare(slot_at, run.gradients[i] * run.gradient_factor);
          });
    };
  }
  if constexpr (requires { &Rule::evaluated; }) {
    code.evaluate = [](const ErasedRule& rule, const RuleRun& elements) {
      cpu::for_elements<Rule>(rule, elements,
                              [](const Calls& calls, const RuleRun& run, int i, auto slot_at) {
                                run.weights[i] = calls.evaluated(run.weights[i], slot_at);
                              });
    };
  }
  return code;
}
