#include "kiln/rules.h"
#include "on_standin.h"
#include "step/execution.h"
#include "step/synthetic.h"

namespace kiln::harness {
namespace {

using testing::fails_with;

class CasesOnCuda : public OnStandin, public ::testing::WithParamInterface<Family> {};

TEST_P(CasesOnCuda, Pass) {
  const std::vector<Check> checks = checks_of(GetParam().cases());
  ASSERT_FALSE(checks.empty());
  Device& gpu = open();
  for (const Check& check : checks) {
    if (check.on_fast_path) continue;
    EXPECT_LE(check.run(gpu, cluster_), check.tolerance) << check.name << " in " << name_of(check.precision);
  }
  EXPECT_EQ(standin::violations(), std::vector<std::string>());
}

INSTANTIATE_TEST_SUITE_P(Each, CasesOnCuda, ::testing::ValuesIn(families()),
                         [](const auto& family) { return family.param.name; });

std::vector<Check> fast_path_checks() {
  std::vector<Check> checks = all_cases().checks;
  std::erase_if(checks, std::not_fn(&Check::on_fast_path));
  return checks;
}

using Checks = OnStandin;

TEST_F(Checks, FusedEnginesAreCheckedEvenWhereTheyAreSlow) {
  for (const int bf16_fusions : {0, 1}) {
    Device& gpu = open(
        {.machine = {.bf16_fusions = bf16_fusions}, .faults = {.fused_engines = standin::FusedFault::slow}},
        fast_path_options());
    for (const Check& check : fast_path_checks()) {
      if (!check.name.starts_with("fused") || (bf16_fusions != 0 && check.precision != DType::bf16)) continue;
      const bool has_engines =
          check.name.ends_with("infer") || check.precision == DType::fp16 || bf16_fusions != 0;
      if (has_engines) {
        EXPECT_LE(check.run(gpu, cluster_), check.tolerance)
            << check.name << " in " << name_of(check.precision);
      } else {
        EXPECT_THROW(check.run(gpu, cluster_), NothingToCheck);
      }
    }
    EXPECT_NE(gpu.describe_fused_engines().find("norm+conv_filter_gradient"), std::string::npos);
  }
}

using SlowChecks = OnStandin;

TEST_F(SlowChecks, ResNet50TrainsInFp16ThroughFusedEngines) {
  DeviceOptions options = fast_path_options();
  options.tune_seconds = 500;
  Device& gpu = open({}, options);
  const Check check = fast_path_checks().back();
  EXPECT_LE(check.run(gpu, cluster_), check.tolerance) << check.name;
  EXPECT_NE(gpu.describe_fused_engines().find("2048 to 512"), std::string::npos);
}

using Cuda = OnStandin;

TEST_F(Cuda, TrainsAsTheCpuDoes) {
  for (const DType precision : kPrecisions) {
    const ShortRun::Result expected = ShortRun(*cpu_, precision).run(*cpu_);
    for (const bool capture : {false, true}) {
      Device& gpu = open({.seed = capture ? 2U : 3U}, {.tf32 = false, .fused_engines = false});
      ShortRun run(gpu, precision);
      run.capture = capture;
      const TrainingPrograms programs = tuned(run, gpu);
      const int64_t of_tuning = standin::counters().graph_launches;
      EXPECT_LT(run_difference(run.run(gpu, programs), expected), allowed_drift(precision))
          << name_of(precision);
      EXPECT_EQ(standin::counters().graph_launches - of_tuning, capture ? run.steps - 1 : 0);
    }
  }
}

TEST_F(Cuda, DeterministicModeRepeatsWhateverTheStreamsDo) {
  const auto weights = [&](uint64_t seed, bool deterministic) {
    Device& gpu = open({.seed = seed}, {.deterministic = deterministic});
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
    const SyntheticBatch batch(gpu, *run.classifier.task(), run.batch);
    TrainingState state(gpu, programs, run.options);
    CompiledStep compiled(state, programs, run.options, capture);
    Stepper stepper(compiled);
    state.restore({programs.layout.initial_values(0)});
    stepper.submit(batch.inputs(), {});
    stepper.submit(batch.inputs(), {});

    const standin::Counters warm = standin::counters();
    for (int step = 0; step < 3; ++step) {
      stepper.collect();
      const int64_t queries = standin::counters().queries;
      stepper.submit(batch.inputs(), {});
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
  EXPECT_TRUE(fails_with([&] { open({.machine = {.compute_capability = 75, .oldest_built_for = 90}}); },
                         {"sm_75", "no kernel image", "-DCMAKE_CUDA_ARCHITECTURES=75", "--device cpu"}));
  EXPECT_TRUE(
      fails_with([&] { open({.machine = {.compute_capability = 70}}); }, {"sm_70", "sm_75 or newer"}));
}

TEST_F(Cuda, EveryCardTrainsInItsUsualPrecision) {
  for (const int architecture : {75, 80, 86, 89, 90, 100, 120}) {
    standin::reset({.machine = {.compute_capability = architecture}});
    const Execution execution({.device_options = {.tune_seconds = 0}}, cluster_);
    EXPECT_EQ(execution.precision, architecture == 75 ? DType::fp16 : DType::bf16);
    ShortRun run(*execution.device, execution.precision);
    run.steps = 2;
    const Values losses = run.run(*execution.device).losses;
    EXPECT_LT(losses.back(), losses.front()) << architecture;
  }
}

TEST_F(Cuda, ACaptureThatFailsLeavesNoGraphBehind) {
  Device& gpu = open();
  EXPECT_THROW(gpu.capture([] { throw Error("a launch failed"); }), Error);
  EXPECT_THROW(gpu.capture([] { throw std::bad_alloc(); }), std::bad_alloc);
  EXPECT_NO_THROW(gpu.capture([] {}));
  EXPECT_EQ(standin::counters().live_graphs, 0);
}

TEST_F(Cuda, ASumOverOneRankLaunchesAndGradientsAloneTakeTheRing) {
  Device& gpu = open();
  ShortRun run(gpu, DType::fp16);
  run.options.ranks = run.options.trace.sync_bn_ranks = run.steps = 1;
  const TrainingPrograms programs = run.compile();
  int64_t buckets = 0;
  int64_t statistics = 0;
  for (const Instruction& instruction : programs.update.instructions) {
    if (instruction.stream == Stream::comm)
      ++(instruction.layer.starts_with("bucket") ? buckets : statistics);
  }
  ASSERT_GT(buckets * statistics, 0);
  run.run(gpu, programs);
  // Each communicator begins with a sum of its own.
  EXPECT_EQ(standin::counters().ring_collectives, buckets + 1);
  EXPECT_EQ(standin::counters().collectives, buckets + statistics + 2);
  EXPECT_EQ(std::getenv("NCCL_ALGO"), nullptr);
}

}  // namespace
}  // namespace kiln::harness
