// Batch norms folded into convolutions against the oracle, and against unfolded ones as the weights change.
#include "harness/cases.h"
#include "harness/short_run.h"
#include "ops/conv_shape.h"
#include "step/synthetic.h"

namespace kiln::harness {
namespace {

// A convolution's result is rounded, and now its scaled filter too.
constexpr double kFoldingAllowance = 2;

// What a case builds its tail from.
template <class Operand>
struct Convolved {
  const std::vector<Operand>& in;
  Operand x;
  Operand y;

  Operand norm(const Operand& operand) const { return batch_norm(operand, {in[2], in[3], in[4], in[5]}); }
  Operand biased() const { return add_bias(y, in[3]); }
};

template <class Tail>
OpCase after_conv(const char* name, int channels, PerAxis kernel, Tail tail, int groups = 1,
                  PerAxis dilation = 1) {
  const ConvGeometry geometry{
      .padding = half_kernel(kernel, dilation), .groups = groups, .dilation = dilation};
  const Shape vector{channels};
  const auto formula = [=]<class Operand>(const std::vector<Operand>& in) {
    const auto x = in[0] * 2;  // A temporary, whose memory a result may take.
    return tail(Convolved<Operand>{in, x, conv2d(x, in[1], geometry)}) * 2;
  };
  return {.name = name,
          .inputs = {{{3, 9, 7, channels}},
                     {{channels, kernel.height, kernel.width, channels / groups}, Kind::activation, 0, 0.2},
                     {vector, Kind::vector, 1, 0.5},
                     {vector, Kind::vector, 0, 0.5},
                     {vector, Kind::constant, 0.5, 0.5},
                     {vector, Kind::constant, 4, 0.5}},
          .trace = formula,
          .oracle = formula,
          .training = false};
}

std::vector<OpCase> folding_cases() {
  const auto block = [](const auto& c) { return relu(c.norm(c.y) + c.x * 0.5F); };
  return {
      after_conv("fold_grouped", 24, 3, block, 3),
      after_conv("fold_depthwise", 18, 5, block, 18),
      after_conv("fold_dilated", 8, {3, 5}, block, 1, {3, 2}),
      after_conv("fold_bn", 3, 3, [](const auto& c) { return c.norm(c.y); }),
      after_conv("fold_bn_leaky_relu", 18, 3, [](const auto& c) { return leaky_relu(c.norm(c.y), 0.1F); }),
      after_conv("fold_bn_add_relu", 32, 1, block),
      after_conv("fold_bn_add_own_input", 16, 3, [](const auto& c) { return relu(c.norm(c.y) + c.x); }),
      after_conv("fold_bias_then_bn", 8, 1, [](const auto& c) { return c.norm(c.biased()); }),
      after_conv("fold_not_a_residual", 8, 3, [](const auto& c) { return c.norm(c.x) + c.y; }),
      after_conv("fold_not_a_shared_result", 8, 3, [](const auto& c) { return relu(c.norm(c.y)) + c.y; })};
}

// Each step moves the logits by much more than the tolerance, so a plan that kept its old filters fails.
double changing_weights_error(Device& device, DType precision) {
  ShortRun run(device, precision);
  run.options.update.bn_momentum = 0.5F;
  const TrainingPrograms programs = run.compile();
  TrainingState state(device, programs, run.options);
  CompiledStep compiled(state, programs, run.options, true);
  Stepper stepper(compiled);
  state.restore({programs.layout.initial_values(0)});
  const SyntheticBatch batch(device, *run.classifier.task(), run.batch);
  const auto inputs = batch.inputs();

  std::vector<std::unique_ptr<Plan>> plans;
  for (const Weights* weights : {&state.weights(), &state.average().value()}) {
    for (const bool fused : {true, false}) {
      plans.push_back(
          compiled.inference_plan(compile_inference(run.classifier.logits(run.batch), programs.layout,
                                                    run.options.trace, {.fuse = fused, .poison = true}),
                                  *weights));
    }
  }
  const auto logits = [&](size_t index) {
    plans[index]->submit(std::span(inputs).first(1));
    plans[index]->collect();
    const std::span<const float> values = plans[index]->output<float>(0);
    return Values(values.begin(), values.end());
  };
  double error = 0;
  const auto compare = [&] {
    for (const size_t folded : {0, 2, 0})
      error = worse(error, relative_error(logits(folded), logits(folded + 1)));
  };
  for (int step = 0; step < 2; ++step) {
    compare();
    stepper.submit(inputs, {.lr = 0.2F});
    stepper.collect();
    state.average().value().refresh();
  }
  compare();
  state.restore({programs.layout.initial_values(1)});
  compare();
  return error;
}

}  // namespace

void inference_cases(Cases& cases) {
  for (const DType precision : kPrecisions) {
    const double tolerance = kFoldingAllowance * tolerance_for(precision);
    for (const OpCase& op : folding_cases()) {
      cases.checks.push_back({op.name, precision, tolerance, [=](Device& device, Cluster&) {
                                return inference_error(device, precision, op);
                              }});
    }
    cases.checks.push_back({"fold_follows_the_weights", precision, tolerance, [=](Device& device, Cluster&) {
                              return changing_weights_error(device, precision);
                            }});
  }
}

}  // namespace kiln::harness
