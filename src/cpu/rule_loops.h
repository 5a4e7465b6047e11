// The loops of the update that call the rule. All else is in update.cpp, compiled once for every rule.
#pragma once

#include "cpu/parallel.h"
#include "kernels/rule.h"

namespace kiln::cpu {

template <class Rule>
void apply_to_run(const kernels::ErasedRule& erased, kernels::RuleRun shared_run, TensorNorms shared_norms,
                  float* weights, float* const* slots) {
  vectorized([&](int64_t) {
    // Copies that no store can reach, so that work on them alone leaves the loop.
    const Rule rule = erased.as<Rule>();
    const kernels::RuleRun run = shared_run;
    const TensorNorms norms = shared_norms;
#pragma GCC ivdep
    for (int i = 0; i < run.count; ++i) {
      const auto slot_at = [&](int slot) -> float& { return slots[slot][i]; };
      float weight = weights[i];
      kernels::apply_rule(rule, weight, slot_at, run.gradients[i] * run.gradient_factor, run.step, norms);
      weights[i] = weight;
    }
  });
}

template <class Rule>
void direct_run(const kernels::ErasedRule& erased, kernels::RuleRun shared_run, const float* weights,
                const float* const* slots, float* directions) {
  vectorized([&](int64_t) {
    const Rule rule = erased.as<Rule>();
    const kernels::RuleRun run = shared_run;
#pragma GCC ivdep
    for (int i = 0; i < run.count; ++i) {
      auto state = kernels::gather_state<Rule>([&](int slot) -> const float& { return slots[slot][i]; });
      directions[i] = rule.direction(weights[i], state, run.gradients[i] * run.gradient_factor, run.step);
    }
  });
}

}  // namespace kiln::cpu

template <class Rule>
kiln::kernels::CpuRule kiln::kernels::cpu_rule() {
  CpuRule code{.apply = cpu::apply_to_run<Rule>};
  if constexpr (HasDirection<Rule>) code.direct = cpu::direct_run<Rule>;
  return code;
}
