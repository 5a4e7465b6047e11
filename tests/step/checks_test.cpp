// The selftest's checks on the CPU back end, and that those checks can fail.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "harness/cases.h"
#include "harness/interception.h"
#include "harness/short_run.h"
#include "kernels/images.h"
#include "step/devices.h"

namespace kiln::harness {
namespace {

class OnCpu : public ::testing::Test {
 protected:
  Cluster cluster_;
  std::unique_ptr<Device> device_ = open_device("cpu", device_options(), cluster_);
};

class CasesOnCpu : public OnCpu, public ::testing::WithParamInterface<Family> {};

TEST_P(CasesOnCpu, Pass) {
  const std::vector<Check> checks = checks_of(GetParam().cases());
  ASSERT_FALSE(checks.empty());
  for (const Check& check : checks) {
    if (check.on_fast_path) continue;
    EXPECT_LE(check.run(*device_, cluster_), check.tolerance)
        << check.name << " in " << name_of(check.precision);
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CasesOnCpu, ::testing::ValuesIn(families()),
                         [](const auto& family) { return family.param.name; });

// A kernel is known by being in this program, so one that was written with no case fails here.
TEST_F(OnCpu, EveryKernelHasACase) {
  std::set<std::string> unchecked = hand_written_kernels();
  ASSERT_TRUE(unchecked.contains("pointwise") && unchecked.contains("focal_loss"));
  const Interception interception(*device_, [&](const Instruction& instruction, const Launch& launch) {
    unchecked.erase(std::string(instruction.call.name()));
    return launch;
  });
  for (const Check& check : checks_of(all_cases())) {
    if (check.precision == DType::fp32 && !check.on_fast_path) check.run(*device_, cluster_);
  }
  EXPECT_EQ(unchecked, std::set<std::string>()) << "give each a case in cases/, or in its task's cases.cpp";
}

// Otherwise such a case would compare the plain path with the oracle, and pass.
TEST_F(OnCpu, TheCasesOfARewriteAreRewritten) {
  for (const Family& family : families()) {
    if (family.name != std::string_view("gram") && family.name != std::string_view("padding")) continue;
    for (const Check& check : checks_of(family.cases())) {
      if (check.precision != DType::bf16) continue;
      bool seen = false;
      const Interception interception(*device_, [&](const Instruction& instruction, const Launch& launch) {
        const auto* images = instruction.call.as<kernels::NormalizeImages>();
        const std::string_view kernel = instruction.call.name();
        seen |= check.name.starts_with("stem_in_cells")
                    ? images != nullptr && images->cells.side > 1
                    : kernel == "gram_moments" || kernel == "fit_matrices";
        return launch;
      });
      check.run(*device_, cluster_);
      EXPECT_TRUE(seen) << check.name;
    }
  }
}

TEST_F(OnCpu, TheCasesOfAFusionLaunchItsKernelsAndNotThoseThatItReplaces) {
  const std::map<std::string, std::pair<std::string, std::string>> launched_and_spared{
      {"bn_silu_depthwise_5x5s2", {"depthwise_backward", "channel_gradient_sums"}},
      {"depthwise_bn_5x5s1", {"depthwise_forward", "channel_moments"}},
      {"depthwise_residual_5x5s1", {"depthwise_backward", "channel_gradient_sums"}},
      {"fold_depthwise_gate_5x5s1", {"depthwise_forward", "channel_affine"}},
      {"bn_silu_gate_c24", {"image_sums", "channel_affine"}},
      {"bn_drop_path_add_relu", {"gate_sums", "channel_affine"}},
      {"bn_gate_drop_path_add_silu_two_gradients", {"image_sums", "batch_norm_gradient"}},
      {"bias_gelu_global_response_norm", {"image_sums", "channel_affine"}},
      {"bias_layer_norm_c40", {"layer_norm_gradient", "channel_affine"}},
      {"act_product_gelu_product", {"product_sums", "channel_affine"}}};
  size_t seen = 0;
  for (const Check& check : checks_of(all_cases())) {
    const auto wanted = launched_and_spared.find(check.name);
    if (wanted == launched_and_spared.end() || check.precision != DType::fp32) continue;
    std::set<std::string> kernels;
    const Interception interception(*device_, [&](const Instruction& instruction, const Launch& launch) {
      kernels.emplace(instruction.call.name());
      return launch;
    });
    check.run(*device_, cluster_);
    EXPECT_TRUE(kernels.contains(wanted->second.first)) << check.name;
    EXPECT_FALSE(kernels.contains(wanted->second.second)) << check.name;
    ++seen;
  }
  EXPECT_EQ(seen, launched_and_spared.size());
}

TEST_F(OnCpu, InvertedBlocksTrainAlikeFusedOrNotAndRecomputed) {
  ShortRun run(*device_, DType::fp32);
  run.classifier.model = inverted_net();
  const ShortRun::Result fused = run.run(*device_);
  run.options.compile = {.poison = true, .recompute = true};
  EXPECT_EQ(run_difference(run.run(*device_), fused), 0);
  run.options.compile = {.fuse = false};
  EXPECT_LT(run_difference(run.run(*device_), fused), allowed_drift(DType::fp32));
}

TEST_F(OnCpu, PaddedChannelsChangeNeitherWeightsNorStatistics) {
  ShortRun run(*device_, DType::fp32);
  run.classifier.model = bottleneck_net(9);
  const ShortRun::Result expected = run.run(*device_);
  run.options.trace.target.channel_multiple = 8;
  for (const bool fuse : {true, false}) {
    run.options.compile = {.fuse = fuse, .poison = true, .gram_tails = Choice::always};
    EXPECT_LT(run_difference(run.run(*device_), expected), allowed_drift(DType::fp32)) << fuse;
  }
}

TEST(Cases, HaveDistinctNames) {
  std::set<std::pair<std::string, DType>> seen;
  for (const Check& check : checks_of(all_cases()))
    EXPECT_TRUE(seen.emplace(check.name, check.precision).second) << check.name;
}

// Without batch norm, since that takes its statistics from each batch apart.
TEST_F(OnCpu, AccumulationMatchesTheLargeBatch) {
  ShortRun large(*device_, DType::fp32);
  large.classifier.model.forward = [](const Scope& s, Tensor x, const ModelOptions& options) {
    x = conv2d(x, s.parameter("filter", {8, 3, 3, 3}, Role::weight, Init::normal(0.3)));
    x = relu(add_bias(x, s.parameter("bias", {8}, Role::affine, {})));
    return linear(global_avg_pool(x),
                  s.parameter("fc", {options.classes, 8}, Role::weight, Init::normal(0.3)));
  };
  large.batch = 12;
  ShortRun accumulated = large;
  accumulated.batch = 4;
  accumulated.options.accumulation = 3;
  accumulated.options.ranks = 1;
  const ShortRun::Result expected = large.run(*device_);
  const ShortRun::Result actual = accumulated.run(*device_);
  EXPECT_LT(relative_error(actual.losses, expected.losses), 1e-5);
  EXPECT_LT(relative_error(actual.change, expected.change), 1e-4);
}

TEST_F(OnCpu, RecomputationChangesNoBitOfWeightsOrStatistics) {
  for (const char* model : {"resnet18", "hrnet_w18"}) {
    ShortRun run(*device_, DType::fp32);
    // At 32 pixels the last BNs see two values a channel, and HRNet's gradients pass 1e12.
    run.classifier = {find_model(model), {.classes = 5, .values = {{"drop_rate", 0.3}}}, 64};
    run.batch = run.steps = 2;
    run.options.trace.target.repeated_share = 0;
    const TrainingPrograms plain = run.compile();
    run.options.compile.recompute = true;
    const TrainingPrograms lean = run.compile();
    const auto launches_of = [](const TrainingPrograms& programs, std::string_view kernel) {
      return std::ranges::count(programs.update.instructions, kernel,
                                [](const Instruction& instruction) { return instruction.call.name(); });
    };
    EXPECT_GT(launches_of(lean, "conv_forward"), launches_of(plain, "conv_forward")) << model;
    EXPECT_EQ(launches_of(lean, "channel_moments"), launches_of(plain, "channel_moments")) << model;
    const ShortRun::Result expected = run.run(*device_, plain);
    const ShortRun::Result actual = run.run(*device_, lean);
    EXPECT_EQ(actual.losses, expected.losses) << model;
    EXPECT_TRUE(actual.state.weights == expected.state.weights) << model;
  }
}

TEST_F(OnCpu, ASkippedStepChangesNothingButTheScale) {
  ShortRun run(*device_, DType::fp16);
  run.options.update.loss_scale = {.min = 1, .max = 0x1p40F};  // Overflows for many steps.
  const ShortRun::Result result = run.run(*device_);
  const std::vector<float> first = run.compile().layout.initial_values(0);
  EXPECT_EQ(result.state.weights, first);
  EXPECT_EQ(result.state.average, first);
  EXPECT_EQ(result.state.moments, std::vector<float>(first.size()));
  EXPECT_EQ(result.state.update->updates, 0);
  EXPECT_EQ(result.state.update->skipped, run.steps);
  EXPECT_EQ(result.state.update->loss_scale, std::ldexp(1.0F, 40 - run.steps));
}

TEST(RelativeError, RejectsWrongAnswersAndNan) {
  const Check check{"", DType::fp32, 1e-3, nullptr};
  EXPECT_TRUE(check.accepts(relative_error({1, 2.001}, {1, 2})));
  EXPECT_FALSE(check.accepts(relative_error({1.01, 2}, {1, 2})));
  EXPECT_FALSE(check.accepts(relative_error({NAN, 2}, {1, 2})));
  EXPECT_FALSE(check.accepts(relative_error({1, INFINITY}, {1, 2})));
  EXPECT_FALSE(check.accepts(worse(0, NAN)));
  EXPECT_FALSE(check.accepts(worse(NAN, 0)));
}

}  // namespace
}  // namespace kiln::harness
