#include "train/trained_model.h"

#include "data/classes.h"
#include "engine/fit.h"

namespace kiln::train {
namespace {

// A bare file is taken to be trained as the model usually is.
ModelCard default_card(const std::string& name) {
  const Model model = find_model(name);
  return {.model = name,
          .classes = data::numbered_classes(model.default_classes),
          .preprocessing = {.size = model.default_image_size}};
}

}  // namespace

TrainedModel::TrainedModel(const TrainedModelOptions& options) {
  const Checkpoint checkpoint(io::read_safetensors(options.checkpoint), options.checkpoint);
  const std::optional<ModelCard> stored = checkpoint.card();
  require(stored || !options.model.empty(), "{} does not say which model it holds; name it with --model",
          checkpoint.name());
  card = stored ? *stored : default_card(options.model);
  require(options.model.empty() || options.model == card.model, "{} holds a {}, not the {} of --model",
          checkpoint.name(), card.model, options.model);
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

  Program program = compile_at(batch);
  Regions regions = on_device.regions();
  regions[Region::arena] = device.allocate(program.extent(Region::arena), Memory::device);
  return std::make_unique<Plan>(device, std::move(program), std::move(regions), execution.capture);
}

}  // namespace kiln::train
