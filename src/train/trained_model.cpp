#include "train/trained_model.h"

#include "base/console.h"
#include "data/files.h"
#include "step/fit.h"
#include "train/class_names.h"

namespace kiln::train {

TrainedModel::TrainedModel(const TrainedModelOptions& options) {
  const auto [checkpoint, stored, origin, from_timm] =
      read_stored_model(options.checkpoint, options.model, options.which);
  description = stored;
  description.model = find_model(description.model.name);
  is_from_timm = from_timm;
  if (options.shows_classes)
    description.classes = names_to_show(description.classes, from_timm, options.class_file);
  require(options.model.empty() || find_model(options.model).name == description.model.name,
          "{} holds a {}, not the {} of --model", checkpoint.name(), description.model.name, options.model);
  task = data::naming(options.checkpoint, [&] { return make_described_task(description); });
  if (options.adjust) options.adjust(description, *task, from_timm);
  ModelDescription in_use = description;
  in_use.validation = {};  // A command that wants that view has made it the preprocessing.
  data::naming(options.checkpoint, [&] { configure(*task, in_use); });
  require(!task->scoring().names.empty(),
          "{} was trained for {}, which has no answers to give; start another run from it with "
          "--initial-checkpoint",
          checkpoint.name(), description.task);
  weights = checkpoint.flat(layout_of(*task));
  if (checkpoint.description() && checkpoint.has_training_state()) {
    Progress progress = checkpoint.progress();
    training_fingerprint = progress.data_fingerprint;
    split_fingerprint = progress.split_fingerprint;
    training_settings = std::move(progress.settings);
  }
  console::info("Using {}", origin);
}

std::unique_ptr<Plan> plan_outputs(const Task& task, std::span<const float> weights, int batch,
                                   const Execution& execution, bool with_features) {
  Device& device = *execution.device;
  const ParameterLayout layout = layout_of(task);
  require(layout.size() == std::ssize(weights),
          "the weights do not fit a {} at this --img-size and --in-chans", task.setup().model.name);
  const auto compile_at = [&](int size) {
    return compile_inference(with_features ? outputs_and_features_of(task, size) : outputs_of(task, size),
                             layout, execution.trace_options(), execution.compile);
  };
  Weights on_device(device, execution.precision, layout.size(),
                    device.allocate(layout.size() * sizeof(float), Memory::device));
  on_device.upload(weights);
  const auto bytes_at = [&](int size) {
    const Program program = compile_at(size);
    return program.extent(Region::arena) + Plan::own_bytes(program);
  };
  device.tune({require_fit(batch, bytes_at, device.free_bytes())});

  Program program = compile_at(batch);
  Regions regions = on_device.regions();
  regions[Region::arena] = device.allocate(program.extent(Region::arena), Memory::device);
  return std::make_unique<Plan>(device, std::move(program), std::move(regions), execution.capture);
}

std::unique_ptr<Plan> TrainedModel::plan(int batch, const Execution& execution) const {
  return plan_outputs(*task, weights, batch, execution);
}

Evaluation TrainedModel::evaluate(const data::Source& source, data::LoaderOptions loader,
                                  const Execution& execution) const {
  loader.preprocessing = description.preprocessing;
  loader.batch_size = static_cast<int>(std::min<int64_t>(loader.batch_size, source.size()));
  const std::unique_ptr<Plan> outputs = plan(loader.batch_size, execution);
  return std::move(Evaluator(*task, source, loader, execution).run({&outputs, 1})->front());
}

}  // namespace kiln::train
