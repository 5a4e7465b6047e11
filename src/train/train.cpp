// Setting a run up. Everything that can be refused is refused here, before the first step.
#include "train/train.h"

#include <utility>

#include "base/console.h"
#include "base/host.h"
#include "data/augment.h"
#include "step/name_pattern.h"
#include "step/update_cost.h"
#include "task/batches.h"
#include "train/consistency.h"
#include "train/goal.h"
#include "train/position_statistics.h"
#include "train/residence.h"
#include "train/start.h"
#include "train/trainer.h"

namespace kiln::train {
namespace {

StepOptions step_options(const TrainOptions& options, const Execution& execution) {
  StepOptions step = execution.step_options();
  kernels::LossScalePolicy scale = step.update.loss_scale;
  if (options.loss_scale) {
    const auto fixed = static_cast<float>(*options.loss_scale);
    scale = fixed > 0 ? kernels::LossScalePolicy{.min = fixed, .max = fixed} : kernels::kDynamicLossScale;
  }
  step.update = options.update;
  step.update.loss_scale = scale;
  step.trace.sync_bn_ranks = options.sync_bn ? step.ranks : 0;
  if (!options.freeze.empty())
    step.trace.frozen = names_matching(options.freeze, layout_of(*options.task), "--freeze");
  apply(options.fine_tuning, options.description.model, layout_of(*options.task), step);
  if (options.layer_decay.factor != 1)
    step.update.lr_scales =
        options.layer_decay.scales(options.description.model, parameters_of(*options.task));
  step.accumulation = options.accumulation;
  step.compress = options.compress_gradients;
  step.bucket_bytes = static_cast<size_t>(options.bucket_mb * (1 << 20));
  return step;
}

// Statistics that came with --initial-checkpoint stay, unless they are of another size.
bool lacks_position_statistics(const ModelDescription& description) {
  return description.normalization.per == Normalization::Per::position &&
         std::ssize(description.normalization.position_mean) != description.preprocessing.shape().bytes();
}

void print_frozen(const ParameterLayout& layout, const Task& task, const NameFilter& by_flag) {
  int64_t count = 0;
  for (const Parameter& parameter : layout.parameters()) {
    const bool is_frozen = task.traits().is_frozen(parameter.name) || (by_flag && by_flag(parameter.name));
    if (parameter.role != Role::statistic && is_frozen) count += parameter.count();
  }
  if (count == 0) return;
  console::info("Frozen: {} parameters, which leaves {} to train", count, layout.trainable_count() - count);
}

// A plan for the live weights and one for their EMA, which needs a 16-bit copy of its own.
size_t validation_bytes(const TrainingPrograms& training, const Program& scores) {
  const bool has_average = training.update.extent(Region::average) > 0;
  const size_t arena = scores.extent(Region::arena);
  const size_t plan = Plan::own_bytes(scores) + (arena > training.update.extent(Region::arena) ? arena : 0);
  return has_average ? 2 * plan + training.update.extent(Region::half_weights) : plan;
}

report::Facts facts_of(const TrainOptions& options, const data::Dataset& dataset,
                       const TrainingPrograms& programs, int global_batch) {
  const ModelDescription& description = options.description;
  const std::string validated =
      description.validation.size ? ", validated at " + to_string(*description.validation.size) : "";
  const std::string tested = dataset.test ? fmt::format(", {} for the test", dataset.test->size()) : "";
  return {
      {"Data", fmt::format("{} training and {} validation images{}, {} classes; task {}; global batch {}",
                           dataset.train->size(), dataset.validation ? dataset.validation->size() : 0, tested,
                           description.classes.size(), description.task, global_batch)},
      {"Model", fmt::format("{} at {}x{}{}, {} parameters; {} launches a step, in {}", description.model.name,
                            to_string(description.preprocessing.size), description.preprocessing.channels,
                            validated, programs.layout.trainable_count(), programs.update.instructions.size(),
                            console::format_bytes(static_cast<double>(programs.device_bytes())))}};
}

report::RunGoal goal_of(const TrainOptions& options, bool validates) {
  const Goal goal = goal_named(*options.task, options.eval_metric);
  if (!validates) {
    require(options.patience == 0 && options.schedule.kind != "plateau",
            "--patience and --sched plateau go by a validation score, and this run has none");
    return {};
  }
  return {(options.update.average_decay > 0 ? "ema_val_" : "val_") + goal.name, goal.prefers(1, 0)};
}

}  // namespace

void train(TrainOptions options, const data::Dataset& dataset, const Execution& execution,
           const StopRequest& stop) {
  Cluster& cluster = execution.cluster;
  console::info("Device: {}", execution.description());
  const uint64_t fingerprint = data::fingerprint(*dataset.train);
  require_same_start(cluster, options.settings,
                     fingerprint + (dataset.validation ? data::fingerprint(*dataset.validation) : 0));

  Task& task = *options.task;
  configure(task, options.description);
  require(options.description.normalization.per != Normalization::Per::position ||
              !options.description.validation.size,
          "--normalize position has statistics for one size; leave out --val-img-size and --val-input-size");
  if (lacks_position_statistics(options.description)) {
    measure_positions(options.description.normalization, *dataset.train, for_task(options.loader, task),
                      cluster);
    configure(task, options.description);
  }
  check_validation_size(task);
  options.growth.check(task);
  options.description.task_options = options_to_store(task);
  const bool validates = dataset.validation && !task.scoring().names.empty();
  const report::RunGoal goal = goal_of(options, validates);
  const StepOptions step = step_options(options, execution);

  const auto folder =
      cluster.is_root() ? std::make_unique<RunFolder>(options.output, options.checkpoints_kept) : nullptr;
  StartingPoint start = find_starting_point(options, dataset, fingerprint, folder.get(), cluster);
  const int global_batch = start.progress.global_batch;
  require(dataset.train->size() >= global_batch,
          "--data has {} training images, fewer than one global batch of {}; lower --batch-size",
          dataset.train->size(), global_batch);
  require(options.epoch_size.value_or(global_batch) >= global_batch,
          "--epoch-size is less than one global batch of {}", global_batch);
  options.loader.batch_size = global_batch / (cluster.size() * options.accumulation);
  options.loader.order.global_batch = global_batch;
  check_batch(task, options.loader.batch_size);

  const std::vector<uint8_t> resident = images_to_keep_on(*execution.device, options, *dataset.train);
  options.loader.resident = resident;
  const auto objective_at = [&](int batch) {
    const ResidentSet set{dataset.train->size(), data::padding_color(options.loader.augmentation)};
    return objective_of(task, usable_batch(task, batch),
                        resident.empty() ? std::nullopt : std::optional(set));
  };
  const auto compile_at = [&](int batch) { return compile_training(objective_at(batch), step); };
  const auto scores_at = [&](int batch, const ParameterLayout& layout) {
    return compile_inference(outputs_of(task, batch), layout, execution.trace_options(), execution.compile);
  };
  const auto bytes_at = [&](int batch) {
    const TrainingPrograms training = compile_at(batch);
    // They take less, but the device must hear of their convolutions too.
    for (const ImageSize size : options.growth.smaller_sizes(options.description.preprocessing.size))
      compile_training(objective_of(task, batch, {}, size), step);
    return training.device_bytes() +
           (validates ? validation_bytes(training, scores_at(batch, training.layout)) : 0);
  };
  StopRequest::defer();
  if (!execution.fit_and_tune(step, options.loader.batch_size, bytes_at, std::cref(stop)))
    return console::info("Stopped while choosing cuDNN's engines; the same command goes on from there");
  const TrainingPrograms programs = compile_at(options.loader.batch_size);
  report::Facts facts = facts_of(options, dataset, programs, global_batch);
  facts.emplace_back("Update", fmt::format("{}; {}", programs.kept.description(),
                                           update_cost(programs, step.update).description()));
  console::info("{}", report::text_of(facts));
  facts.insert(facts.begin(), {{"Host", fmt::format("{}; {}", host_name(), processor_name())},
                               {"Device", execution.description()}});
  facts.push_back(goal.as_fact());
  print_frozen(programs.layout, task, step.trace.frozen);

  TrainingState state(*execution.device, programs, step);
  CompiledStep compiled(state, programs, step, execution.capture);
  if (!resident.empty()) compiled.upload_images(resident);
  state.restore(std::exchange(start.state, {}));
  Trainer({.options = options,
           .dataset = dataset,
           .execution = execution,
           .step = step,
           .programs = programs,
           .facts = std::move(facts),
           .outputs = validates ? std::optional(scores_at(options.loader.batch_size, programs.layout))
                                : std::nullopt,
           .statistics = state.evaluates_other_weights() ? std::optional(compile_statistics(
                                                               objective_at(options.loader.batch_size), step))
                                                         : std::nullopt,
           .compiled = compiled,
           .folder = folder.get(),
           .stop = stop},
          std::move(start))
      .run();
}

}  // namespace kiln::train
