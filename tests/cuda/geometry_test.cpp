// Convolutions with groups, dilation and uneven windows among cuDNN's engines.
#include "cuda/engines.h"
#include "cuda/findings.h"
#include "kiln/layers.h"
#include "on_standin.h"

namespace kiln::harness {
namespace {

kernels::ConvProblem problem_with(const ConvGeometry& geometry, int height = 3, int width = 3) {
  return {kernels::ConvPass::forward,
          {DType::fp16, 8, 16, 16, 32, 32, height, width, geometry.stride, geometry.padding, geometry.groups,
           geometry.dilation}};
}

TEST(EngineCache, KeepsEveryGeometryApart) {
  const std::vector<kernels::ConvProblem> problems{problem_with({}),
                                                   problem_with({}, 1, 3),
                                                   problem_with({}, 3, 1),
                                                   problem_with({.stride = 2}),
                                                   problem_with({.stride = {2, 1}}),
                                                   problem_with({.stride = {1, 2}}),
                                                   problem_with({.padding = 1}),
                                                   problem_with({.padding = {1, 0}}),
                                                   problem_with({.padding = {0, 1}}),
                                                   problem_with({.padding = {1, 0, 0, 0}}),
                                                   problem_with({.padding = {0, 1, 0, 0}}),
                                                   problem_with({.padding = {0, 0, 1, 0}}),
                                                   problem_with({.padding = {0, 0, 0, 1}}),
                                                   problem_with({.groups = 2}),
                                                   problem_with({.groups = 32}),
                                                   problem_with({.dilation = 2}),
                                                   problem_with({.dilation = {2, 1}}),
                                                   problem_with({.dilation = {1, 2}})};
  const testing::TempDir folder;
  const size_t workspace = 1024;
  cuda::FindingsCache first("card", folder.path(), workspace);
  for (size_t i = 0; i < problems.size(); ++i) {
    first[problems[i]].compiled_plan = std::to_string(i);
    first.save(problems[i]);
  }
  cuda::FindingsCache next("card", folder.path(), workspace);
  for (size_t i = 0; i < problems.size(); ++i) EXPECT_EQ(next[problems[i]].compiled_plan, std::to_string(i));
}

// Or every user's cache would be lost.
TEST(EngineCache, NamesAnEvenConvolutionByOneStrideAndPadding) {
  EXPECT_EQ(cuda::problem_name(problem_with({.stride = 2, .padding = 1})),
            "conv_forward fp16 8x16x16x32 to 32, 3x3 stride 2 pad 1");
}

Tensor uneven_net(const Scope& s, Tensor x, const ModelOptions& options) {
  const Conv layers[] = {{.channels = 8, .kernel = {1, 3}, .stride = {1, 2}},
                         {.channels = 16, .kernel = 3, .groups = 2, .dilation = {2, 1}},
                         {.channels = 16, .kernel = 3, .stride = 2, .padding = {0, 1, 0, 1}, .groups = 16}};
  int index = 0;
  for (const Conv& conv : layers) {
    const Scope own = s / index++;
    x = relu(BatchNorm{}(own / "bn", conv(own / "conv", x)));
  }
  return Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
}

using UnevenEngines = OnStandin;

TEST_F(UnevenEngines, FusedOnesTrainAsTheCpuDoes) {
  Device& gpu = open({}, {.any_fused_engine = true});
  const auto run_on = [](const Device& device) {
    ShortRun run(device, DType::fp16);
    run.classifier.model.forward = uneven_net;
    run.options.compile = {.poison = true, .own_depthwise = Choice::never};
    run.steps = 1;  // Before rounding has had time to grow.
    return run;
  };
  const ShortRun run = run_on(gpu);
  const TrainingPrograms programs = tuned(run, gpu);
  // Three forward, and both gradients of the last two. A rehearsal that went wrong would drop its engine.
  EXPECT_EQ(fused_launches(programs.update), 7);
  EXPECT_LT(run_difference(run.run(gpu, programs), run_on(*cpu_).run(*cpu_)), allowed_drift(DType::fp16));
  EXPECT_EQ(standin::violations(), std::vector<std::string>());
}

}  // namespace
}  // namespace kiln::harness
