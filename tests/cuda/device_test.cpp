#include "engine/execution.h"
#include "engine/synthetic.h"
#include "kiln/rules.h"
#include "on_standin.h"

namespace kiln::selftest {
namespace {

using testing::fails_with;

class Checks : public OnStandin {
 protected:
  void expect_all_pass(const std::vector<Check>& checks) {
    ASSERT_FALSE(checks.empty());
    Device& gpu = open();
    for (const Check& check : checks) {
      EXPECT_LE(check.run(gpu, cluster_), check.tolerance)
          << check.name << " in " << name_of(check.precision);
    }
    EXPECT_EQ(standin::violations(), std::vector<std::string>());
  }
};

TEST_F(Checks, OpsMatchTheOracle) { expect_all_pass(op_checks()); }
TEST_F(Checks, KernelsMatchTheOracle) { expect_all_pass(kernel_checks()); }
TEST_F(Checks, KeypointKernelsMatchTheOracle) { expect_all_pass(keypoint_checks()); }
TEST_F(Checks, UpdateMatchesTheOracle) { expect_all_pass(update_checks()); }
TEST_F(Checks, EveryRuleMatchesItsPlainLoop) { expect_all_pass(rule_checks()); }
TEST_F(Checks, OptimisationsLeaveTrainingAsItIs) { expect_all_pass(training_checks()); }
TEST_F(Checks, FoldingLeavesInferenceAsItIs) { expect_all_pass(inference_checks()); }

using Cuda = OnStandin;

TEST_F(Cuda, TrainsAsTheCpuDoes) {
  for (const DType precision : kPrecisions) {
    const ShortRun::Result expected = ShortRun(*cpu_, precision).run(*cpu_);
    for (const bool capture : {false, true}) {
      Device& gpu = open({.seed = capture ? 2U : 3U}, {.tf32 = false});
      ShortRun run(gpu, precision);
      run.capture = capture;
      EXPECT_LT(run_difference(run.run(gpu), expected), allowed_drift(precision)) << name_of(precision);
      EXPECT_EQ(standin::counters().graph_launches, capture ? run.steps - 1 : 0);
    }
  }
}

TEST_F(Cuda, DeterministicModeRepeatsWhateverTheStreamsDo) {
  const auto weights = [&](uint64_t seed, bool deterministic) {
    Device& gpu = open({.seed = seed}, {.deterministic = deterministic, .force_collectives = true});
    ShortRun run(gpu, DType::fp32);
    run.options.ranks = 1;
    run.options.accumulation = 2;
    run.options.compress = true;
    return run.run(gpu).state.weights;
  };
  const std::vector<float> first = weights(1, true);
  for (uint64_t seed = 2; seed < 7; ++seed) EXPECT_EQ(weights(seed, true), first) << seed;
  // Left to timing, the back end takes the stand-in's fastest engine, whose sums vary.
  EXPECT_NE(weights(1, false), weights(2, false));
}

TEST_F(Cuda, RefusesARuleThatNvccDidNotCompile) {
  kernels::RuleCode code = find_rule("gd").code();
  code.cuda = {};
  Device& gpu = open();
  ShortRun run(gpu, DType::fp32);
  run.options.update.rule = UpdateRule("mine", GradientDescent{}, {}, code);
  EXPECT_TRUE(fails_with([&] { run.run(gpu); }, {"--opt mine", "nvcc", "--device cpu"}));
}

TEST_F(Cuda, ASteadyStepNeitherAllocatesNorWaits) {
  for (const bool capture : {false, true}) {
    Device& gpu = open();
    ShortRun run(gpu, DType::fp16);
    run.options.ranks = 1;
    const TrainingPrograms programs = run.compile();
    const SyntheticBatch batch(gpu, run.classifier, run.batch);
    Learner learner(gpu, programs, run.options, capture);
    learner.restore({programs.layout.initial_values(0)});
    learner.submit(batch.inputs(), {});
    learner.submit(batch.inputs(), {});

    const standin::Counters warm = standin::counters();
    for (int step = 0; step < 3; ++step) {
      learner.collect();
      const int64_t queries = standin::counters().queries;
      learner.submit(batch.inputs(), {});
      EXPECT_EQ(standin::counters().queries, queries);
    }
    const standin::Counters now = standin::counters();
    EXPECT_EQ(now.allocations + now.frees, warm.allocations + warm.frees);
    EXPECT_EQ(now.synchronizations, warm.synchronizations);
    EXPECT_EQ(now.graph_launches - warm.graph_launches, capture ? 3 : 0);
    EXPECT_EQ(now.kernel_launches == warm.kernel_launches, capture);
  }
}

TEST_F(Cuda, SaysWhyItCannotStart) {
  EXPECT_TRUE(
      fails_with([&] { open({.machine = {.driver_version = 0}}); }, {"--device cuda", "no NVIDIA driver"}));
  EXPECT_EQ(open_device("auto", {}, cluster_)->kind(), "cpu");
  EXPECT_TRUE(fails_with([&] { open({.machine = {.driver_version = 12020}}); }, {"too old", "CUDA 12.2"}));
  EXPECT_TRUE(fails_with([&] { open({.machine = {.devices = 0}}); }, {"no GPU is visible"}));
  standin::reset({.machine = {.compute_capability = 75}});
  EXPECT_TRUE(fails_with([&] { Execution({.precision = DType::bf16}, cluster_); },
                         {"bf16", "sm_75", "--precision fp16"}));
}

}  // namespace
}  // namespace kiln::selftest
