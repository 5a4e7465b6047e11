#include "selftest/trial.h"

#include <cmath>

#include "kernels/noise.h"
#include "ops/internal.h"
#include "runtime/plan.h"

namespace kiln::selftest {

double worse(double a, double b) { return std::isnan(a) || a > b ? a : b; }

double relative_error(const Values& actual, const Values& expected) {
  require(actual.size() == expected.size(), "there are {} values where {} were expected", actual.size(),
          expected.size());
  double difference = 0;
  double magnitude = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] != expected[i]) difference = worse(difference, std::abs(actual[i] - expected[i]));
    if (std::isfinite(expected[i])) magnitude = std::max(magnitude, std::abs(expected[i]));
  }
  return magnitude > 0 ? difference / magnitude : difference;
}

double tolerance_for(DType precision) {
  return precision == DType::bf16 ? 1.2e-2 : precision == DType::fp16 ? 1.5e-3 : 2e-5;
}

Values random_values(Random& random, int64_t count, DType dtype, double mean, double deviation) {
  Values values(count);
  for (double& value : values) value = reference::round_to(dtype, mean + deviation * random.normal());
  return values;
}

reference::Array variables(const Shape& shape, const Values& values) {
  reference::Array array(shape);
  for (size_t i = 0; i < values.size(); ++i) array.values[i] = reference::Tape::current().variable(values[i]);
  return array;
}

Values values_of(const std::vector<reference::Real>& reals) {
  Values values(reals.size());
  for (size_t i = 0; i < reals.size(); ++i) values[i] = reals[i].value;
  return values;
}

Values gradient_of(const reference::Array& array, const std::vector<double>& tape_gradients) {
  Values gradient(array.values.size());
  for (size_t i = 0; i < gradient.size(); ++i) gradient[i] = tape_gradients[array.values[i].index];
  return gradient;
}

Trial::Trial(Device& device, DType precision, bool training)
    : device_(device), graph_({.precision = precision, .training = training, .target = device.target()}) {}

// The conversion is a launch and not an op, so that no fusion takes it in.
Tensor Trial::feed(const Shape& shape, const Values& values, DType dtype) {
  const Tensor input = feed_bytes({DType::fp32, shape}, std::vector<float>(values.begin(), values.end()));
  if (dtype == DType::fp32) return input;
  const Tensor converted = graph_.temporary({dtype, shape});
  copy_into(converted, input);
  return converted;
}

void Trial::read_back(Tensor result) {
  if (size_of(result.dtype()) != 2) return graph_.output(result);
  const Tensor widened = graph_.temporary({DType::fp32, result.shape()});
  graph_.output(widened);
  record_copy(widened, result);
}

std::vector<Values> Trial::run(const Tensors& results, const CompileOptions& options, Purpose::Kind kind) {
  for (const Tensor result : results) read_back(result);
  return compile_and_run(options, {.kind = kind});
}

std::vector<Values> Trial::run_with_gradients(const Tensors& results, const Backward& backward,
                                              const CompileOptions& options) {
  for (const Tensor result : results) read_back(result);
  graph_.keep(backward.result);
  for (const Tensor source : backward.sources) graph_.keep(source);
  const auto differentiate = [&](Graph&) {
    const Gradients::Seed seed{backward.result, backward.seed};
    Gradients gradients({&seed, 1}, backward.sources, options.fuse);
    for (const Tensor source : backward.sources) {
      const Tensor gradient = gradients.of(source);
      read_back(gradient ? gradient : source * 0);
    }
  };
  return compile_and_run(
      options, {.differentiate = differentiate, .loss = options.recompute ? backward.result : Tensor()});
}

std::vector<Values> Trial::compile_and_run(const CompileOptions& options, const Purpose& purpose) {
  const kernels::NoiseKey key{reference::kNoiseSeed, reference::kNoiseBatch, reference::kNoiseRank};
  graph_.value(graph_.noise_key()).home =
      graph_.value(feed_bytes(records<kernels::NoiseKey>(1), std::vector{key})).home;
  const Program program = compile(graph_, options, purpose);
  Plan plan(device_, program,
            {{Region::arena, device_.allocate(program.extent(Region::arena), Memory::device)}}, false);
  std::vector<const void*> addresses(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) addresses[i] = inputs_[i].data();
  plan.submit(addresses);
  plan.collect();

  std::vector<Values> outputs(graph_.outputs().size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto take = [&](auto values) { outputs[i].assign(values.begin(), values.end()); };
    graph_.outputs()[i].dtype() == DType::uint8 ? take(plan.output<uint8_t>(i)) : take(plan.output<float>(i));
  }
  return outputs;
}

}  // namespace kiln::selftest
