#include "selftest/trial.h"

#include <cmath>

#include "kernels/noise.h"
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

Tensor Trial::feed(const Shape& shape, const Values& values, DType dtype) {
  return cast(feed_bytes({DType::fp32, shape}, std::vector<float>(values.begin(), values.end())), dtype);
}

std::vector<Values> Trial::run(const std::vector<Tensor>& results, const CompileOptions& options) {
  const kernels::NoiseKey key{reference::kNoiseSeed, reference::kNoiseBatch, reference::kNoiseRank};
  graph_.value(graph_.noise_key()).home =
      graph_.value(feed_bytes(records<kernels::NoiseKey>(1), std::vector{key})).home;
  const auto is_bytes = [](Tensor result) { return result.dtype() == DType::uint8; };
  for (const Tensor result : results) graph_.output(is_bytes(result) ? result : cast(result, DType::fp32));
  const Program program = compile(graph_, options);
  Plan plan(device_, program,
            {{Region::arena, device_.allocate(program.extent(Region::arena), Memory::device)}}, false);
  std::vector<const void*> addresses(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) addresses[i] = inputs_[i].data();
  plan.submit(addresses);
  plan.collect();

  std::vector<Values> outputs(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const auto take = [&](auto values) { outputs[i].assign(values.begin(), values.end()); };
    is_bytes(results[i]) ? take(plan.output<uint8_t>(i)) : take(plan.output<float>(i));
  }
  return outputs;
}

}  // namespace kiln::selftest
