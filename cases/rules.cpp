// Every registered rule, fused on the device, against its functor applied to one whole tensor at a time.
// That checks all that stands around the functor; its formula is for a peer test to check.
#include <cmath>

#include "base/half.h"
#include "harness/cases.h"
#include "harness/given_gradients.h"
#include "kernels/stochastic_rounding.h"

namespace kiln::harness {
namespace {

constexpr float kRuleLr = 0.5F;
constexpr int kSteps = 3;

// Padded and not, decayed and not, and one of more chunks than a block has threads.
std::vector<ParameterSpec> parameters() {
  return {{"mean", {5}, Role::statistic, Init::normal(1)},
          {"bias", {3}, Role::affine, Init::normal(0.1)},
          {"whole", {8, 8}, Role::weight, Init::normal(0.02)},
          {"large", {131, 131}, Role::weight, Init::normal(0.05)},
          {"small", {7, 10}, Role::weight, Init::normal(0.1)}};
}

float norm_of(std::span<const float> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return static_cast<float>(std::sqrt(sum));
}

void apply_plainly(const UpdateOptions& options, const Parameter& parameter, StepScalars step,
                   std::span<const float> gradients, Snapshot& state) {
  const kernels::RuleCode& code = options.rule.code();
  const kernels::ErasedRule rule = erase(options.rule);
  const auto count = static_cast<int>(parameter.count());
  const std::span weights = std::span(state.weights).subspan(parameter.offset, count);
  gradients = gradients.subspan(parameter.offset, count);
  float* slots[kernels::kMaxSlots] = {};
  for (int slot = 0; slot < code.slots; ++slot)
    slots[slot] = &state.moments[slot * state.weights.size() + parameter.offset];

  const kernels::RuleRun run{count, step, 1, gradients.data()};
  std::vector<float> directions(count);
  if (code.has_direction) code.cpu.direct(rule, run, weights.data(), slots, directions.data());
  code.cpu.apply(rule, run, {norm_of(weights), norm_of(gradients), norm_of(directions)}, weights.data(),
                 slots);
  for (int slot = 0; options.moment_dtype == DType::bf16 && slot < code.slots; ++slot) {
    const kernels::StochasticRounding round(step.count, slot);
    for (int i = 0; i < count; ++i) slots[slot][i] = from_bf16(round(slots[slot][i], parameter.offset + i));
  }
}

Values change_of(const Parameter& parameter, const Snapshot& first, const Snapshot& last) {
  Values change;
  for (int64_t i = parameter.offset; i < parameter.offset + parameter.count(); ++i)
    change.push_back(last.weights[i] - first.weights[i]);
  return change;
}

// The 16-bit precisions keep their gradients in 16 bits, and bf16 its moments too.
double rule_error(Device& device, const std::string& name, DType precision) {
  const UpdateOptions options{.rule = find_rule(name),
                              .weight_decay = 0.1F,
                              .moment_dtype = precision == DType::bf16 ? DType::bf16 : DType::fp32,
                              .half_gradients = precision != DType::fp32};
  GivenGradients run(device, parameters(), {.trace = {.precision = precision}, .update = options});
  const auto settings = tensor_settings(run.layout(), options);
  const auto trained = std::span(run.layout().parameters()).subspan(1);
  const Snapshot first = run.state().snapshot();
  Snapshot expected = first;
  Random random(11, RandomUse::synthetic);
  for (int step = 1; step <= kSteps; ++step) {
    const Values drawn = random_values(random, run.layout().size(), precision);
    const std::vector<float> gradients(drawn.begin(), drawn.end());
    run.step(gradients, kRuleLr);
    for (const Parameter& parameter : trained)
      apply_plainly(options, parameter, {kRuleLr, settings.at(parameter.name).weight_decay, step}, gradients,
                    expected);
  }
  const Snapshot actual = run.state().snapshot();
  double error = 0;
  for (const Parameter& parameter : trained)
    error = worse(error,
                  relative_error(change_of(parameter, first, actual), change_of(parameter, first, expected)));
  return error;
}

}  // namespace

void rules_cases(Cases& cases) {
  for (const std::string& name : rule_names()) {
    if (find_rule(name).code().cpu.apply == nullptr) continue;  // Built without the CPU back end.
    for (const DType precision : kPrecisions) {
      // A last bit's difference can send a bf16 moment the other way.
      cases.checks.push_back({"rule_" + name, precision,
                              precision == DType::bf16 ? tolerance_for(precision) : 2e-4,
                              [=](Device& device, Cluster&) { return rule_error(device, name, precision); }});
    }
  }
}

}  // namespace kiln::harness
