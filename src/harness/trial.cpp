#include "harness/trial.h"

#include "harness/rig.h"
#include "kernels/noise.h"
#include "ops/internal.h"

namespace kiln::harness {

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
    Gradients gradients({&seed, 1}, backward.sources);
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
  Rig rig(device_, compile(graph_, options, purpose));
  const Program& program = rig.program();
  for (size_t i = 0; i < inputs_.size(); ++i)
    device_.copy_now(rig.address(program.inputs[i]), inputs_[i].data(), inputs_[i].size());
  rig.run();

  std::vector<Values> outputs;
  for (const Tensor output : graph_.outputs()) {
    const Span& span = program.outputs[outputs.size()];
    const auto read = [&]<class Number>(Number) {
      std::vector<Number> values(span.bytes / sizeof(Number));
      device_.copy_now(values.data(), rig.address(span), span.bytes);
      return Values(values.begin(), values.end());
    };
    outputs.push_back(output.dtype() == DType::uint8 ? read(uint8_t{}) : read(float{}));
  }
  return outputs;
}

}  // namespace kiln::harness
