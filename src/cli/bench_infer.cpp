#include "base/console.h"
#include "base/stopwatch.h"
#include "base/timing.h"
#include "cli/commands.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "step/synthetic.h"
#include "train/trained_model.h"

namespace kiln::cli {
namespace {

struct BenchInferFlags {
  WorkloadFlags workload;
  ExecutionFlags execution;
  std::optional<int> steps;
  std::optional<int> warmup;
  bool json = false;
};

// On a GPU a second batch waits in the queue, as in `kiln eval`.
Timing time_batches(Plan& plan, const SyntheticBatch& batch, int warmup, int steps, bool queued) {
  const auto images = batch.inputs().first(1);
  if (queued) plan.submit(images);
  std::vector<double> seconds;
  Stopwatch watch;
  for (int step = -warmup; step < steps; ++step) {
    plan.submit(images);
    plan.collect();
    seconds.push_back(watch.lap());
  }
  return summarize({seconds.begin() + warmup, seconds.end()});
}

int bench_infer(const BenchInferFlags& flags) {
  const std::unique_ptr<Task> task = flags.workload.task();
  const Execution execution = flags.execution.open();
  if (execution.cluster.size() > 1) throw UsageError("bench infer times one device; run it without mpirun");
  console::info("Device: {}", execution.description());
  const int batch = flags.workload.batch;
  const ParameterLayout layout = layout_of(*task);
  const std::unique_ptr<Plan> plan = train::plan_outputs(*task, layout.initial_values(0), batch, execution);
  const SyntheticBatch samples(*execution.device, *task, batch);

  const bool on_gpu = execution.device->kind() == "cuda";
  const Timing timing = time_batches(*plan, samples, flags.warmup.value_or(on_gpu ? 10 : 1),
                                     flags.steps.value_or(on_gpu ? 50 : 5), on_gpu);
  const Program& program = plan->program();
  const size_t held = layout.size() * sizeof(float) + program.extent(Region::half_weights) +
                      program.extent(Region::arena) + Plan::own_bytes(program);
  if (flags.json) {
    print_json({{"images_per_s", batch / timing.median},
                {"peak_bytes", held},
                {"spread", timing.spread},
                {"launches", program.instructions.size()},
                {"device", execution.description()}});
  } else {
    fmt::print("{:.1f} images/s (a batch takes {:.2f} ms, spread {:.1f}%); {} held\n", batch / timing.median,
               1000 * timing.median, 100 * timing.spread, console::format_bytes(static_cast<double>(held)));
  }
  return 0;
}

}  // namespace

Command bench_infer_command() {
  const auto flags = std::make_shared<BenchInferFlags>();
  FlagGroup workload = flags->workload.group();
  std::erase_if(workload.flags, [](const Flag& flag) { return key_of(flag) == "no-ema"; });
  return {
      .name = "bench infer",
      .summary = "Time the forward pass of eval and predict on random data",
      .example = "kiln bench infer --model resnet50 -b 64",
      .groups =
          {workload,
           {"Benchmark",
            {{"--steps", &flags->steps, "Batches to time [50 on a GPU, 5 on the CPU]", {1, 1'000'000}},
             {"--warmup", &flags->warmup, "Batches before those [10 on a GPU, 1 on the CPU]", {0, 1'000'000}},
             json_flag(flags->json)}},
           flags->execution.group()},
      .run = [flags] { return bench_infer(*flags); }};
}

}  // namespace kiln::cli
