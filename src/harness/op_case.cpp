#include "harness/op_case.h"

#include <algorithm>
#include <cmath>

namespace kiln::harness {
namespace {

DType dtype_of(const CaseInput& input, DType precision) {
  return input.kind == Kind::activation ? precision : DType::fp32;
}

Values weights_of(const OpCase& op, const Shape& result, DType precision) {
  return op.weights.empty() ? case_weights(elements(result), precision) : op.weights;
}

Check against_oracle(const OpCase& op, DType precision, bool fused) {
  return {op.name + (fused ? "" : "_unfused"), precision, tolerance_for(precision),
          [=](Device& device, Cluster&) {
            const std::vector<Values> inputs = case_inputs(op, precision);
            // Between them, the two forms cover in-place outputs and the use of a buffer after its death.
            const CaseResults actual =
                run_kiln(op, inputs, precision, device,
                         fused ? op.compile : CompileOptions{.fuse = false, .poison = true});
            // Last, since it is slow, and the lab stops a check once it has seen the launches.
            const CaseResults expected = run_oracle(op, inputs, precision);
            double error = 0;
            for (size_t i = 0; i < expected.size(); ++i)
              error = worse(error, relative_error(actual[i], expected[i]));
            return error;
          }};
}

}  // namespace

std::vector<Values> case_inputs(const OpCase& op, DType precision) {
  Random random(1, RandomUse::synthetic);
  std::vector<Values> inputs;
  inputs.reserve(op.inputs.size());
  for (const CaseInput& input : op.inputs) {
    inputs.push_back(random_values(random, elements(input.shape), dtype_of(input, precision), input.mean,
                                   input.deviation));
    if (input.whole) std::ranges::for_each(inputs.back(), [](double& value) { value = std::round(value); });
  }
  return inputs;
}

Values case_weights(int64_t count, DType precision) {
  Random random(2, RandomUse::synthetic);
  return random_values(random, count, precision);
}

CaseResults run_oracle(const OpCase& op, const std::vector<Values>& inputs, DType precision) {
  const reference::Tape tape(op.training);
  std::vector<reference::Array> arrays;
  arrays.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) arrays.push_back(variables(op.inputs[i].shape, inputs[i]));
  const reference::Array y = op.oracle(arrays);
  const Values weights = weights_of(op, y.shape, precision);
  reference::Real sum;
  for (size_t i = 0; i < weights.size(); ++i) sum += y.values[i] * weights[i];

  const std::vector<double> gradients = tape.gradients(sum);
  CaseResults results{values_of(y.values)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (op.inputs[i].kind != Kind::constant) results.push_back(gradient_of(arrays[i], gradients));
  }
  return results;
}

CaseResults run_kiln(const OpCase& op, const std::vector<Values>& inputs, DType precision, Device& device,
                     const CompileOptions& options) {
  Trial trial(device, precision, op.training);
  if (op.channel_multiple) trial.graph().options().target.channel_multiple = *op.channel_multiple;
  std::vector<Tensor> operands;
  std::vector<Tensor> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands.push_back(trial.feed(op.inputs[i].shape, inputs[i], dtype_of(op.inputs[i], precision)));
    if (op.inputs[i].kind != Kind::constant) sources.push_back(operands.back());
  }
  const Tensor y = op.trace(operands);
  const Tensor seed = trial.feed(y.shape(), weights_of(op, y.shape(), precision), y.dtype());
  return trial.run_with_gradients({y}, {y, seed, sources}, options);
}

double inference_error(Device& device, DType precision, const OpCase& op) {
  const std::vector<Values> inputs = case_inputs(op, precision);
  Trial trial(device, precision, false);
  std::vector<Tensor> operands;
  operands.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    operands.push_back(trial.feed(op.inputs[i].shape, inputs[i], dtype_of(op.inputs[i], precision)));
  CompileOptions options = op.compile;
  options.poison = true;
  const Values actual = trial.run({op.trace(operands)}, options, Purpose::Kind::inference)[0];
  return relative_error(actual, run_oracle(op, inputs, precision)[0]);
}

std::vector<Check> checks_of(const OpCase& op) {
  std::vector<Check> checks;
  for (const DType precision : kPrecisions) {
    if (precision == DType::fp32 || op.any_precision) checks.push_back(against_oracle(op, precision, true));
  }
  checks.push_back(against_oracle(op, DType::fp32, false));
  return checks;
}

}  // namespace kiln::harness
