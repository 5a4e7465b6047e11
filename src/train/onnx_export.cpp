#include "train/onnx_export.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/console.h"
#include "base/json.h"
#include "data/names.h"
#include "onnx/model.h"

namespace kiln::train {
namespace {

std::map<std::string, std::string> onnx_metadata(const TrainedModel& model) {
  const ModelDescription& description = model.description;
  const data::Preprocessing& input = description.preprocessing;
  const Normalization& normalization = description.normalization;
  const auto list = [](std::span<const float> values) {
    return fmt::format("[{}]", fmt::join(values, ", "));
  };
  std::map<std::string, std::string> metadata{
      {"architecture", description.model.name},
      {"labels", text_of(description.classes)},
      {"activation", model.task->traits().is_multi_label ? "sigmoid" : "softmax"},
      {"input_size", fmt::format("[{}, {}, {}]", input.channels, input.size.height, input.size.width)},
      {"interpolation", std::string(data::kInterpolations[input.interpolation])},
      {"crop_pct", fmt::format("{}", input.crop_pct)},
      {"crop_mode", std::string(data::kCropModes[input.crop_mode])},
      {"alpha", std::string(data::kAlphaRules[input.alpha])},
      {"exif", input.exif ? "true" : "false"},
      {"normalize", "image"}};
  if (normalization.per == Normalization::Per::image) return metadata;
  const bool by_channel = normalization.per == Normalization::Per::channel;
  std::vector<float> floored = normalization.position_deviation;
  for (float& deviation : floored) deviation = std::max(deviation, 1.0F / 255);
  metadata["normalize"] = by_channel ? "channel" : "position";
  metadata["mean"] = by_channel ? list(std::span(normalization.mean).first(input.channels))
                                : list(normalization.position_mean);
  metadata["std"] =
      by_channel ? list(std::span(normalization.deviation).first(input.channels)) : list(floored);
  return metadata;
}

}  // namespace

std::string onnx_mark() { return onnx::producer_mark(); }

std::string encode_onnx(const TrainedModel& model, const std::string& kiln_version) {
  const TaskSetup& setup = model.task->setup();
  if (const auto views = setup.task_options.find("val_views");
      views != setup.task_options.end() && views->second != "1")
    console::warn("the ONNX file sees each image once, where kiln averages the {} views of --val-views",
                  views->second);
  const auto forward = [&](Tensor images) {
    images.graph().options().bn_epsilon = setup.bn_epsilon;
    return setup.model.forward(Scope(images.graph()), images, setup.options);
  };
  const data::ImageShape shape = setup.input_shape();
  return onnx::encode({.name = setup.model.name,
                       .image = {shape.height, shape.width, shape.channels},
                       .forward = forward,
                       .layout = layout_of(*model.task),
                       .weights = model.weights,
                       .producer_version = kiln_version,
                       .metadata = onnx_metadata(model)});
}

}  // namespace kiln::train
