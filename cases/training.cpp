// Collectives, and a few training steps with each optimisation against the same steps without it.
#include <algorithm>

#include "harness/cases.h"
#include "harness/short_run.h"
#include "ops/internal.h"
#include "step/synthetic.h"

namespace kiln::harness {
namespace {

using Change = std::function<void(ShortRun&, const Cluster&)>;

Check against_plain_run(const char* name, DType precision, double tolerance, const Change& change) {
  return {name, precision, tolerance, [=](Device& device, Cluster& cluster) {
            ShortRun run(device, precision);
            run.capture = false;
            const ShortRun::Result plain = run.run(device);
            require(plain.losses.back() < plain.losses.front(), "the loss went from {} to {}",
                    plain.losses.front(), plain.losses.back());
            change(run, cluster);
            return run_difference(run.run(device), plain);
          }};
}

// Rank r gives (r + 1) * i.
double all_reduce_error(Device& device, Cluster& cluster) {
  constexpr int64_t kCount = 1031;
  Values own(kCount);
  Values total(kCount);
  for (int64_t i = 0; i < kCount; ++i) {
    own[i] = static_cast<double>((cluster.rank() + 1) * i);
    total[i] = static_cast<double>(i) * cluster.size() * (cluster.size() + 1) / 2;
  }
  Trial trial(device, DType::fp32, false);
  const Tensor fed = trial.feed({kCount}, own, DType::fp32);
  const Tensor doubled = like(fed);
  copy_into(doubled, fed, 2);
  // The scaling is the collective's, so on one rank too the result is wrong unless it ran, and in its turn.
  all_reduce(doubled).call.as<kernels::AllReduce>()->factor = 0.25F;
  return relative_error(trial.run({doubled * 2})[0], total);
}

// At a rate of 0 the weights stand still, so only dropout can move the loss. Returns how many replays of one
// captured step drew as the first run did when they should not have, or the other way round.
double noise_key_error(Device& device, Cluster&) {
  ShortRun run(device, DType::fp32);
  run.classifier.model = find_model("wrn_10_1");
  run.classifier.options.values["drop_rate"] = 0.5;
  const TrainingPrograms programs = run.compile();
  TrainingState state(device, programs, run.options);
  CompiledStep compiled(state, programs, run.options, true);
  Stepper stepper(compiled);
  state.restore({programs.layout.initial_values(0)});
  const SyntheticBatch batch(device, *run.classifier.task(), run.batch);
  const auto loss = [&](kernels::NoiseKey key) {
    stepper.submit(batch.inputs(), {.noise = key});
    return stepper.collect().value().sums[kLossSlot];
  };
  const float first = loss({});
  double wrong = 0;
  for (const kernels::NoiseKey key : {kernels::NoiseKey{.seed = 1}, {.batch = 1}, {.rank = 1}})
    wrong += loss(key) == first ? 1 : 0;
  return wrong + (loss({}) == first ? 0 : 1);
}

// On a net that is deep enough to be cut, and has dropout inside its blocks.
double recomputation_error(Device& device, Cluster&) {
  ShortRun run(device, DType::fp32);
  run.classifier = {find_model("wrn_16_1"), {.classes = 5, .values = {{"drop_rate", 0.3}}}, 8};
  run.steps = 2;
  const TrainingPrograms plain = run.compile();
  run.options.compile = {.poison = true, .recompute = true};
  const TrainingPrograms lean = run.compile();
  const auto dropouts = [](const TrainingPrograms& programs) {
    return std::ranges::count(programs.update.instructions, "dropout",
                              [](const Instruction& instruction) { return instruction.call.name(); });
  };
  require(dropouts(lean) > dropouts(plain), "no dropout is computed again");
  return run_difference(run.run(device, lean), run.run(device, plain));
}

}  // namespace

void training_cases(Cases& cases) {
  cases.checks.push_back({"all_reduce", DType::fp32, tolerance_for(DType::fp32), all_reduce_error});
  cases.checks.push_back({"train_dropout_follows_its_key", DType::fp32, 0, noise_key_error});
  cases.checks.push_back({"train_recomputed", DType::fp32, 0, recomputation_error});
  for (const DType precision : kPrecisions) {
    const double drift = allowed_drift(precision);
    const auto add = [&](const char* name, double tolerance, const Change& change) {
      cases.checks.push_back(against_plain_run(name, precision, tolerance, change));
    };
    add("train_graph", 0, [](ShortRun& run, const Cluster&) { run.capture = true; });
    add("train_no_arena_reuse", 0,
        [](ShortRun& run, const Cluster&) { run.options.compile.reuse_memory = false; });
    add("train_poisoned", 0, [](ShortRun& run, const Cluster&) { run.options.compile.poison = true; });
    add("train_wgrad_stream", 0, [](ShortRun& run, const Cluster&) {
      run.options.compile.side_stream = true;
      run.capture = true;
    });
    add("train_unfused", drift, [](ShortRun& run, const Cluster&) { run.options.compile.fuse = false; });
    // Every rank has the same batch, so the mean over ranks is the plain run's.
    add("train_collectives", drift,
        [](ShortRun& run, const Cluster& cluster) { run.options.ranks = cluster.size(); });
    add("train_collectives_sync_bn_graph", drift, [](ShortRun& run, const Cluster& cluster) {
      run.options.ranks = run.options.trace.sync_bn_ranks = cluster.size();
      run.capture = true;
    });
  }
}

}  // namespace kiln::harness
