#include "base/console.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "base/timing.h"
#include "cli/commands.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "cli/output_file.h"
#include "cli/profile_report.h"
#include "step/stepper.h"
#include "step/synthetic.h"
#include "step/update_cost.h"

namespace kiln::cli {
namespace {

struct BenchStepFlags {
  WorkloadFlags workload;
  ExecutionFlags execution;
  std::optional<int> steps;
  std::optional<int> warmup;
  bool json = false;
  bool profile = false;
  std::string trace;
};

// Steps are timed from one completion to the next, with the queue kept as full as training keeps it.
Timing time_steps(Stepper& stepper, const SyntheticBatch& batch, int warmup, int steps, bool queued) {
  const StepControl control{.lr = 0.01F};
  if (queued) stepper.submit(batch.inputs(), control);
  std::vector<double> seconds;
  Stopwatch watch;
  for (int step = 0; step < warmup + steps; ++step) {
    stepper.submit(batch.inputs(), control);
    const StepReport report = stepper.collect().value();
    const double elapsed = watch.lap();
    require(report.state.hopeless_steps == 0, "the step is not finite, so its time would mean nothing");
    if (step >= warmup) seconds.push_back(elapsed);
  }
  if (queued) stepper.collect();
  return summarize(seconds);
}

int bench_step(const BenchStepFlags& flags) {
  const std::unique_ptr<Task> task = flags.workload.task();
  const Execution execution = flags.execution.open();
  console::info("Device: {}", execution.description());
  Device& device = *execution.device;
  StepOptions options = execution.step_options();
  flags.workload.configure(options.update);
  // Low enough not to overflow: a skipped update would flatter the time.
  options.update.loss_scale.initial = std::min(options.update.loss_scale.initial, 128.0F);

  const int batch = flags.workload.batch;
  const auto compile_at = [&](int size) {
    return compile_training(objective_of(*task, usable_batch(*task, size)), options);
  };
  execution.fit_and_tune(options, batch, [&](int size) { return compile_at(size).device_bytes(); });
  const TrainingPrograms programs = compile_at(batch);
  const SyntheticBatch samples(device, *task, batch, int64_t{batch} * execution.cluster.rank());
  const bool on_gpu = device.kind() == "cuda";
  const int steps = flags.steps.value_or(on_gpu ? 50 : 5);

  std::optional<lab::Profiler> profiler;
  std::optional<AtomicFile> trace;
  const std::string trace_path = flags.trace.empty() ? "kiln-trace.json" : flags.trace;
  if (flags.profile || !flags.trace.empty()) {
    if (execution.cluster.is_root()) {
      check_output("--trace", trace_path, {".json", R"({"traceEvents":[{)"});
      trace.emplace(trace_path);
    }
    profiler.emplace(device, execution.precision, steps);
  }
  // Events inside a CUDA graph carry no time.
  TrainingState state(device, programs, options);
  CompiledStep compiled(state, programs, options, execution.capture && !profiler);
  Stepper stepper(compiled);
  state.restore({programs.layout.initial_values(0)});

  const Timing timing = time_steps(stepper, samples, flags.warmup.value_or(on_gpu ? 10 : 1), steps, on_gpu);
  if (!execution.cluster.is_root()) return 0;
  const std::optional<lab::Profile> profile = profiler ? std::optional(profiler->profile()) : std::nullopt;
  if (profile) {
    trace->write(trace_events(*profile, execution.description()));
    trace->commit();
    console::info("Wrote {}; open it in ui.perfetto.dev", trace_path);
  }
  const double images_per_s = batch * execution.cluster.size() / timing.median;
  const size_t bytes_per_image = programs.update.bytes_moved() / batch;
  const UpdateCost update = update_cost(programs, options.update);
  if (flags.json) {
    Json result{{"images_per_s", images_per_s},
                {"peak_bytes", programs.device_bytes()},
                {"bytes_per_image", bytes_per_image},
                {"spread", timing.spread},
                {"launches", programs.update.instructions.size()},
                {"update_launches", update.launches},
                {"update_bytes_per_parameter", update.bytes_moved},
                {"device", execution.description()}};
    if (profile) result["profile"] = profile_json(*profile);
    print_json(result);
  } else {
    if (profile) print_profile(*profile);
    fmt::print("{:.1f} images/s (a step takes {:.2f} ms, spread {:.1f}%); {} held, {} moved an image\n",
               images_per_s, 1000 * timing.median, 100 * timing.spread,
               console::format_bytes(static_cast<double>(programs.device_bytes())),
               console::format_bytes(static_cast<double>(bytes_per_image)));
    fmt::print("The update is {}: {}\n", programs.kept.names(), update.description());
  }
  return 0;
}

}  // namespace

Command bench_step_command() {
  const auto flags = std::make_shared<BenchStepFlags>();
  return {
      .name = "bench step",
      .summary = "Time the training step on random data",
      .example = "kiln bench step --model resnet50 -b 256 --precision bf16 --json",
      .groups =
          {flags->workload.group(),
           flags->workload.optimizer.group(),
           {"Benchmark",
            {{"--steps", &flags->steps, "Steps to time [50 on a GPU, 5 on the CPU]", {1, 1'000'000}},
             {"--warmup", &flags->warmup, "Steps before those [10 on a GPU, 1 on the CPU]", {0, 1'000'000}},
             {"--profile", &flags->profile, "Time each launch too, with no CUDA graph, and write a trace"},
             {"--trace", &flags->trace, "Where that trace goes [kiln-trace.json]; implies --profile"},
             json_flag(flags->json)}},
           flags->execution.group()},
      .run = [flags] { return bench_step(*flags); }};
}

}  // namespace kiln::cli
