// What the update costs, its research switches, and the registry of rules.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "base/half.h"
#include "harness/cases.h"
#include "harness/given_gradients.h"
#include "harness/short_run.h"
#include "kernels/stochastic_rounding.h"
#include "kiln/custom_rule.h"
#include "step/devices.h"
#include "step/update_cost.h"
#include "support/support.h"

namespace kiln::harness {
namespace {

using testing::fails_with;

std::vector<ParameterSpec> matrices(int count) {
  std::vector<ParameterSpec> all(count, {"", {256, 256}, Role::weight, {}});
  for (int i = 0; i < count; ++i) all[i].name = std::to_string(i);
  return all;
}

UpdateCost cost_of(int tensors, const UpdateOptions& update) {
  const TrainingPrograms programs = compile_training(given_gradients(matrices(tensors)),
                                                     {.trace = {.precision = DType::bf16}, .update = update});
  return update_cost(programs.update, programs.layout, update);
}

TEST(UpdateCost, IsTheSameForTenTensorsAndForAThousand) {
  for (const int tensors : {10, 1000}) {
    const UpdateCost nesterov = cost_of(tensors, {.average_decay = 0.9F});
    EXPECT_EQ(nesterov.launches, 2);
    EXPECT_NEAR(nesterov.bytes_moved, 34, 0.15);  // The rest is 8 bytes of settings for each 64 elements.
    EXPECT_EQ(cost_of(tensors, {.rule = find_rule("lamb")}).launches, 4);
  }
}

TEST(UpdateCost, CountsATensorOnceWhereRulesTakeTurns) {
  const ParameterGroup odd{.pattern = "[13579]", .hyperparameters = {{"beta1", 0.8}}};
  const UpdateCost cost = cost_of(10, {.rule = find_rule("adam"), .groups = {odd}});
  EXPECT_EQ(cost.launches, 3);
  EXPECT_NEAR(cost.bytes_moved, 34, 0.3);
}

TEST(UpdateCost, FollowsTheRuleAndEachSwitch) {
  const auto expect = [](const UpdateOptions& update, double moved, double state) {
    const UpdateCost cost = cost_of(10, update);
    EXPECT_NEAR(cost.bytes_moved, moved, 0.15) << update.rule.name();
    EXPECT_EQ(cost.state_bytes, state) << update.rule.name();
  };
  expect({.rule = find_rule("gd")}, 18, 0);
  expect({.rule = find_rule("adam")}, 34, 8);
  expect({.rule = find_rule("adam"), .moment_dtype = DType::bf16}, 26, 4);
  expect({.rule = find_rule("lars")}, 34.75, 4);
  expect({.rule = find_rule("lamb")}, 50.75, 8);
  expect({.half_gradients = true}, 22, 4);
  expect({.average_decay = 0.9F, .average_interval = 8}, 27, 4);
}

TEST(StochasticRounding, IsUnbiasedOverElementsAndOverUpdates) {
  constexpr int kDraws = 1 << 18;
  for (const float value : {1.001F, -3.3333e-20F, 255.7F}) {
    const double gap = std::ldexp(1.0, std::ilogb(value) - 7);
    double over_elements = 0;
    double over_updates = 0;
    for (int i = 0; i < kDraws; ++i) {
      const float rounded = from_bf16(kernels::StochasticRounding(1, 0)(value, i));
      ASSERT_LT(std::abs(rounded - value), gap);
      over_elements += rounded;
      over_updates += from_bf16(kernels::StochasticRounding(i, 1)(value, 77));
    }
    const double four_deviations = 4 * 0.5 * gap / std::sqrt(kDraws);
    EXPECT_NEAR(over_elements / kDraws, value, four_deviations);
    EXPECT_NEAR(over_updates / kDraws, value, four_deviations);
  }
}

TEST(StochasticRounding, LeavesAloneWhatBf16Holds) {
  const kernels::StochasticRounding round(3, 0);
  for (uint32_t element = 0; element < 1000; ++element) {
    for (const float exact : {0.0F, -1.5F, INFINITY}) ASSERT_EQ(from_bf16(round(exact, element)), exact);
    ASSERT_TRUE(std::isnan(from_bf16(round(std::bit_cast<float>(0x7FFFFFFF), element))));
  }
}

class Update : public ::testing::Test {
 protected:
  Cluster cluster_;
  std::unique_ptr<Device> device_ = open_device("cpu", device_options(), cluster_);
};

// Each step takes a thousandth off Adam's square, which rounding to nearest would put back.
TEST_F(Update, ABf16MomentDecaysAsAnExactOneDoes) {
  GivenGradients run(*device_, {{"w", {64, 64}, Role::weight, {}}},
                     {.update = {.rule = find_rule("adam"), .moment_dtype = DType::bf16}});
  Snapshot state = run.state().snapshot();
  std::ranges::fill(state.moments, 1.5F);
  run.state().restore(state);
  for (int step = 0; step < 500; ++step) run.step(std::vector<float>(run.layout().size()), 0);
  const std::vector<float> moments = run.state().snapshot().moments;
  EXPECT_NEAR(std::accumulate(moments.end() - 4096, moments.end(), 0.0) / 4096, 1.5 * std::pow(0.999, 500),
              4e-3);
}

// On one rank and one batch, backward's own values reach the update either way.
TEST_F(Update, HalfGradientsTrainAsWidenedOnesDo) {
  for (const int accumulation : {1, 2}) {
    ShortRun widened(*device_, DType::fp16);
    widened.options.ranks = 1;
    widened.options.bucket_bytes = 4096;
    widened.options.accumulation = accumulation;
    ShortRun half = widened;
    half.options.update.half_gradients = true;
    EXPECT_LE(run_difference(half.run(*device_), widened.run(*device_)),
              accumulation == 1 ? 0 : allowed_drift(DType::fp16));
  }
}

TEST_F(Update, RefusesTheStateOfAnotherRule) {
  GivenGradients adam(*device_, matrices(1), {.update = {.rule = find_rule("adam")}});
  GivenGradients lamb(*device_, matrices(1), {.update = {.rule = find_rule("lamb")}});
  Snapshot state = adam.state().snapshot();
  EXPECT_TRUE(fails_with([&] { lamb.state().restore(state); }, {"adam", "lamb"}));
  state.moments.resize(state.weights.size());
  EXPECT_TRUE(fails_with([&] { adam.state().restore(state); }, {"1 slot(s)", "has 2"}));
}

TEST(RulesDeathTest, OneOfAProgramsOwnTakesThePlaceOfARecentPapers) {
  const auto replace = [] {
    register_rule("ademamix", Sgd{});
    const bool is_taken = fails_with([] { register_rule("ademamix", Sgd{}); }, {"already"});
    std::_Exit(find_rule("ademamix").code().slots == 1 && is_taken ? 0 : 1);
  };
  EXPECT_EXIT(replace(), ::testing::ExitedWithCode(0), "");  // In a process of its own, since it lasts.
}

TEST(Rules, AreRefusedUnderATakenOrUntypableName) {
  EXPECT_TRUE(fails_with([] { register_rule("adam", Sgd{}); }, {"already", "adam"}));
  EXPECT_TRUE(fails_with([] { register_rule("sgd", Sgd{}); }, {"already", "sgd"}));
  EXPECT_TRUE(fails_with([] { register_rule("My Rule", Sgd{}); }, {"lower-case", "My Rule"}));
  EXPECT_TRUE(fails_with(
      [] {
        register_rule("twice", Sgd{}, {{"m", &Sgd::momentum}, {"m", &Sgd::momentum}});
      },
      {"two", "'m'"}));
  EXPECT_TRUE(fails_with([] { find_rule("twice"); }, {"twice", "nesterov, momentum, gd, adam"}));
}

}  // namespace
}  // namespace kiln::harness
