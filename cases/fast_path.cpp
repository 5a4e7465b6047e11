// What the other checks leave out for the sake of repeatable bits: the engines that a real run is tuned to.
#include <algorithm>

#include "harness/cases.h"
#include "harness/short_run.h"
#include "kernels/depthwise.h"
#include "kernels/fused_convolution.h"
#include "kernels/products.h"
#include "kiln/layers.h"
#include "step/synthetic.h"

namespace kiln::harness {
namespace {

// Or a check would pass for a pattern that it had no time for. They are few.
const TuningLimits kEveryPattern{.ignores_time = true};

// Two bottlenecks, at widths for which cuDNN has each fused pattern.
Tensor engine_net(const Scope& s, Tensor x, const ModelOptions& options) {
  const auto conv_bn = [](const Scope& own, Tensor input, Conv conv, float gamma = 1) {
    return BatchNorm{gamma}(own / "bn", conv(own / "conv", input));
  };
  x = relu(conv_bn(s / "stem", x, {.channels = 128, .kernel = 3, .stride = 2}));
  for (int block = 0; block < 2; ++block) {
    Tensor y = relu(conv_bn(s / block / "reduce", x, {.channels = 64}));
    y = relu(conv_bn(s / block / "spatial", y, {.channels = 64, .kernel = 3}));
    x = relu(conv_bn(s / block / "expand", y, {.channels = 128}, 0.25F) + x);
  }
  return Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
}

// One step, before rounding has had time to grow.
ShortRun one_step(const Device& device, DType precision, const Model& model, int image_size) {
  ShortRun run(device, precision);
  run.classifier = {model, {.classes = 10}, image_size};
  run.steps = 1;
  return run;
}

ShortRun without_engines(ShortRun run) {
  run.options.trace.target.engines = nullptr;
  run.options.compile.gram_tails = run.options.compile.own_products = run.options.compile.own_depthwise =
      Choice::never;
  return run;
}

template <class Kernel = kernels::FusedConvolution>
void require_launch(const Program& program, const char* lack = "no engine") {
  const auto is_one = [](const Instruction& instruction) { return instruction.call.as<Kernel>() != nullptr; };
  if (std::ranges::none_of(program.instructions, is_one)) throw NothingToCheck(lack);
}

double fused_training_error(Device& device, DType precision) {
  ShortRun run = one_step(device, precision, {engine_net}, 16);
  run.options.compile = {.poison = true, .own_products = Choice::never};
  const TrainingPrograms programs = run.compile_tuned(device, kEveryPattern);
  require_launch(programs.update);
  return run_difference(run.run(device, programs), without_engines(run).run(device));
}

double gram_training_error(Device& device, DType precision) {
  ShortRun run = one_step(device, precision, bottleneck_net(16), 14);
  run.batch = 32;  // With fewer, one sign that rounds the other way can pass the allowed drift.
  run.options.compile = {.poison = true, .gram_tails = Choice::always};
  const TrainingPrograms programs = run.compile_tuned(device, kEveryPattern);
  require_launch<kernels::ProductSums>(programs.update, "no kernel");
  return run_difference(run.run(device, programs), without_engines(run).run(device));
}

double depthwise_training_error(Device& device, DType precision) {
  const ShortRun run = one_step(device, precision, inverted_net(), 14);
  const TrainingPrograms programs = run.compile_tuned(device, kEveryPattern);
  require_launch<kernels::DepthwiseBackward>(programs.update, "no kernel");
  return run_difference(run.run(device, programs), without_engines(run).run(device));
}

double fused_inference_error(Device& device, DType precision) {
  const ShortRun run = one_step(device, precision, {engine_net}, 16);
  const ShortRun plain = without_engines(run);
  const TrainingPrograms programs = plain.compile();
  const auto compile = [&](const ShortRun& of) {
    return compile_inference(of.classifier.logits(of.batch), programs.layout, of.options.trace,
                             {.poison = true, .own_products = Choice::never});
  };
  compile(run);
  device.tune(kEveryPattern);
  require_launch(compile(run));

  TrainingState state(device, programs, plain.options);
  const CompiledStep compiled(state, programs, plain.options, true);
  state.restore(plain.run(device, programs).state);  // With shifts that are no longer zero.
  const SyntheticBatch batch(device, *run.classifier.task(), run.batch);
  const auto logits = [&](const ShortRun& of) {
    const std::unique_ptr<Plan> plan = compiled.inference_plan(compile(of), state.weights());
    for (int pass = 0; pass < 2; ++pass) {  // The second replays a graph.
      plan->submit(batch.inputs().first(1));
      plan->collect();
    }
    return Values(plan->output<float>(0).begin(), plan->output<float>(0).end());
  };
  return relative_error(logits(run), logits(plain));
}

// As `kiln train` runs it, with engines, collectives and a graph, against plain fp32.
double resnet50_error(Device& device, Cluster& cluster, DType precision) {
  const auto two_steps = [&](DType in) {
    ShortRun run = one_step(device, in, find_model("resnet50"), 64);
    run.steps = 2;
    run.lr = 1e-5F;  // So the second step, which is the graph's, has nearly the first one's gradient.
    run.options.update = {.loss_scale = run.options.update.loss_scale};
    run.options.bucket_bytes = StepOptions().bucket_bytes;
    return run;
  };
  ShortRun run = two_steps(precision);
  run.options.ranks = cluster.size();
  const ShortRun::Result actual = run.run(device, run.compile_tuned(device));
  return run_difference(actual, without_engines(two_steps(DType::fp32)).run(device));
}

}  // namespace

void fast_path_cases(Cases& cases) {
  const size_t first = cases.checks.size();
  for (const DType precision : kPrecisions) {
    cases.checks.push_back(
        {"fused_engines_infer", precision, 2 * tolerance_for(precision),
         [=](Device& device, Cluster&) { return fused_inference_error(device, precision); }});
    cases.checks.push_back(
        {"fused_engines_train", precision, allowed_drift(precision),
         [=](Device& device, Cluster&) { return fused_training_error(device, precision); }});
    cases.checks.push_back(
        {"own_products_train", precision, allowed_drift(precision),
         [=](Device& device, Cluster&) { return gram_training_error(device, precision); }});
    cases.checks.push_back(
        {"own_depthwise_train", precision, allowed_drift(precision),
         [=](Device& device, Cluster&) { return depthwise_training_error(device, precision); }});
  }
  cases.checks.push_back({"resnet50_train", DType::fp16, 0.3, [](Device& device, Cluster& cluster) {
                            return resnet50_error(device, cluster, DType::fp16);
                          }});
  for (Check& check : std::span(cases.checks).subspan(first)) check.on_fast_path = true;
}

}  // namespace kiln::harness
