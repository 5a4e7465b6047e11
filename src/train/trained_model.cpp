#include "train/trained_model.h"

#include "engine/fit.h"
#include "train/stored_model.h"

namespace kiln::train {

TrainedModel::TrainedModel(const TrainedModelOptions& options) {
  const auto [checkpoint, stored] = read_stored_model(options.checkpoint, options.model);
  card = stored;
  card.model = find_model(card.model).name;
  require(options.model.empty() || find_model(options.model).name == card.model,
          "{} holds a {}, not the {} of --model", checkpoint.name(), card.model, options.model);
  require(!card.classes.empty(), "{} has no classifier; train one with --initial-checkpoint",
          checkpoint.name());
  if (options.adjust) options.adjust(card);
  require(!options.use_ema || checkpoint.has_average(), "--use-ema: {} was trained without --model-ema-decay",
          checkpoint.name());
  weights = checkpoint.flat(card.classifier().layout(), options.use_ema ? kAveragePrefix : "");
}

std::unique_ptr<Plan> TrainedModel::plan(const std::function<TraceOutputs(int batch)>& trace_at, int batch,
                                         const Execution& execution) const {
  Device& device = *execution.device;
  const ParameterLayout layout = card.classifier().layout();
  require(layout.size() == std::ssize(weights),
          "the weights do not fit a {} at this --img-size and --in-chans", card.model);
  const auto compile_at = [&](int size) {
    return compile_inference(trace_at(size), layout, execution.trace_options(), execution.compile);
  };
  Weights on_device(device, execution.precision, layout.size(),
                    device.allocate(layout.size() * sizeof(float), Memory::device));
  on_device.upload(weights);
  const auto bytes_at = [&](int size) {
    const Program program = compile_at(size);
    return program.extent(Region::arena) + Plan::own_bytes(program);
  };
  require_fit(batch, bytes_at, device.free_bytes());
  device.tune();

  Program program = compile_at(batch);
  Regions regions = on_device.regions();
  regions[Region::arena] = device.allocate(program.extent(Region::arena), Memory::device);
  return std::make_unique<Plan>(device, std::move(program), std::move(regions), execution.capture);
}

}  // namespace kiln::train
