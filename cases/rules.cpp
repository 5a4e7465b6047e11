// Every registered rule, fused on the device, against its plain twin, one whole tensor at a time.
// That checks all that stands around the functor; its formula is for a peer test to check.
#include "harness/cases.h"
#include "harness/given_gradients.h"
#include "harness/plain_update.h"

namespace kiln::harness {
namespace {

constexpr float kRuleLr = 0.5F;
constexpr int kSteps = 3;

// Padded and not, decayed and not, and one of more chunks than a block has threads. As matrices,
// two share a shape, and one is tall.
std::vector<ParameterSpec> parameters() {
  return {{"mean", {5}, Role::statistic, Init::normal(1)},
          {"bias", {3}, Role::affine, Init::normal(0.1)},
          {"whole", {8, 8}, Role::weight, Init::normal(0.02)},
          {"large", {19, 903}, Role::weight, Init::normal(0.05)},
          {"tall", {37, 1, 1, 12}, Role::weight, Init::normal(0.05)},
          {"twin", {7, 10}, Role::weight, Init::normal(0.1)},
          {"small", {7, 10}, Role::weight, Init::normal(0.1)}};
}

Values change_of(const Parameter& parameter, std::span<const float> first, std::span<const float> last) {
  Values change;
  for (int64_t i = parameter.offset; i < parameter.offset + parameter.count(); ++i)
    change.push_back(last[i] - first[i]);
  return change;
}

// Sizes at which a rule's first steps stand clear of rounding, and its matrix state stays small.
UpdateRule tuned_for_checking(const std::string& name) {
  UpdateRule rule = find_rule(name);
  if (name == "prodigy" && rule.has("d0")) rule.set("d0", 0.01);
  if (name == "soap" && rule.has("refresh_every"))
    rule.set("max_side", 19).set("refresh_every", 2).set("eps", 0.1);
  return rule;
}

// The 16-bit precisions keep their gradients in 16 bits, and bf16 its moments too.
double rule_error(Device& device, const std::string& name, DType precision) {
  const UpdateOptions options{.rule = tuned_for_checking(name),
                              .weight_decay = 0.1F,
                              .moment_dtype = precision == DType::bf16 ? DType::bf16 : DType::fp32,
                              .half_gradients = precision != DType::fp32};
  GivenGradients run(device, parameters(),
                     {.trace = {.precision = precision, .target = device.target()}, .update = options});
  const std::vector<float> first = run.state().snapshot().weights;
  PlainUpdate expected(device, run.layout(), options, first);
  Random random(11, RandomUse::synthetic);
  for (int step = 1; step <= kSteps; ++step) {
    const Values drawn = random_values(random, run.layout().size(), precision);
    const std::vector<float> gradients(drawn.begin(), drawn.end());
    run.step(gradients, kRuleLr);
    expected.step(gradients, kRuleLr);
  }
  const std::vector<float> actual = run.state().snapshot().weights;
  double error = 0;
  for (const Parameter& parameter : std::span(run.layout().parameters()).subspan(1))
    error = worse(error, relative_error(change_of(parameter, first, actual),
                                        change_of(parameter, first, expected.weights())));
  return error;
}

}  // namespace

void rules_cases(Cases& cases) {
  for (const std::string& name : rule_names()) {
    for (const DType precision : kPrecisions) {
      cases.checks.push_back({"rule_" + name, precision, rule_tolerance(find_rule(name), precision),
                              [=](Device& device, Cluster&) { return rule_error(device, name, precision); }});
    }
  }
}

}  // namespace kiln::harness
