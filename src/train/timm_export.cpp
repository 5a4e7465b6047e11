#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/file.h"
#include "data/classes.h"
#include "data/names.h"
#include "data/text.h"
#include "model/options.h"
#include "train/checkpoint.h"
#include "train/flat_tensors.h"
#include "train/timm.h"

namespace kiln::train {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;

// A batch norm divides by sqrt(variance + epsilon), so the variance can make up the difference.
void move_epsilon(io::TensorFile& file, float from, float to) {
  for (auto& [name, tensor] : file.tensors) {
    if (!name.ends_with(".running_var")) continue;
    for (float& variance : tensor.values) variance += from - to;
  }
}

float leaky_slope_of(const ModelDescription& description) {
  return completed(description.model, description.options).number("leaky_slope");
}

// config.json cannot give a leaky ReLU its slope. It can ask for a PReLU, whose slope is a tensor.
bool needs_prelu(const ModelDescription& description) {
  return description.model.name.starts_with("darknet") &&
         leaky_slope_of(description) != static_cast<float>(kTimmLeakySlope);
}

void add_prelu_slopes(io::TensorFile& file, const ParameterLayout& layout, float slope) {
  for (const Parameter& parameter : layout.parameters()) {
    if (!parameter.name.ends_with(".running_var")) continue;
    file.tensors[parameter.name.substr(0, parameter.name.rfind('.')).append(kSlopeSuffix)] = {{1}, {slope}};
  }
}

OrderedJson per_channel(const std::array<float, 3>& values, int channels) {
  OrderedJson list = OrderedJson::array();
  // 0.485, and not its nearest float to 17 digits.
  for (int c = 0; c < channels; ++c) list.push_back(OrderedJson::parse(fmt::format("{}", values[c])));
  return list;
}

OrderedJson config_of(const ModelDescription& description, const ParameterLayout& layout,
                      const io::TensorFile& file) {
  const data::Preprocessing& input = description.preprocessing;
  const std::string head = description.model.head;
  OrderedJson config{{"architecture", description.model.name}, {"num_classes", description.classes.size()}};
  if (const auto last = file.tensors.find(head + ".weight"); last != file.tensors.end())
    config["num_features"] = last->second.shape.at(1);
  if (!data::are_numbered(description.classes)) config["label_names"] = description.classes;
  if (input.channels != 3) config["model_args"]["in_chans"] = input.channels;
  if (needs_prelu(description)) config["model_args"]["act_layer"] = "prelu";
  config["pretrained_cfg"] = {{"input_size", {input.channels, input.size.height, input.size.width}},
                              {"interpolation", data::kInterpolations[input.interpolation]},
                              {"crop_pct", input.crop_pct},
                              {"crop_mode", data::kCropModes[input.crop_mode]},
                              {"mean", per_channel(description.normalization.mean, input.channels)},
                              {"std", per_channel(description.normalization.deviation, input.channels)},
                              {"num_classes", description.classes.size()},
                              {"first_conv", first_layer(layout)},
                              {"classifier", head}};
  if (const std::optional<ImageSize> size = description.validation.size)
    config["pretrained_cfg"]["test_input_size"] = {input.channels, size->height, size->width};
  if (const std::optional<double> share = description.validation.crop_pct)
    config["pretrained_cfg"]["test_crop_pct"] = *share;
  // timm refuses a field of pretrained_cfg that it does not know, and passes over one out here.
  config["kiln"] = {{"alpha", data::kAlphaRules[input.alpha]}, {"exif", input.exif}};
  return config;
}

// timm takes every line as a name, less the space around it, so it has neither quotes nor a heading.
std::string class_map_of(const data::Classes& classes) {
  std::string text;
  for (const std::string& name : classes) {
    std::string line = name;
    std::ranges::replace_if(
        line, [](char c) { return c == '\n' || c == '\r'; }, ' ');
    if (data::trim(line, " \t") != name)
      console::warn("timm will not find the class '{}', for the space around it or a line break in it", line);
    text += line + '\n';
  }
  return text;
}

void warn_of_what_timm_lacks(const ModelDescription& description) {
  if (!description.model.is_in_timm)
    console::warn("timm has no {}; loading it there needs your own definition", description.model.name);
  if (description.normalization.per != Normalization::Per::channel) {
    console::warn("timm normalises by channel, which this model was not trained with; do it outside timm");
  }
}

}  // namespace

void write_timm_folder(const fs::path& folder, ModelDescription description, std::span<const float> weights) {
  std::error_code error;
  fs::create_directories(folder, error);
  require(!error, "cannot create --output {}: {}", folder.string(), error.message());
  warn_of_what_timm_lacks(description);

  const float epsilon = description.bn_epsilon;
  if (description.model.is_in_timm) description.bn_epsilon = description.model.bn_epsilon;
  const std::unique_ptr<Task> task = make_described_task(description);
  configure(*task, description);
  const ParameterLayout layout = layout_of(*task);
  io::TensorFile file = encode_weights(description, layout, weights);
  if (epsilon != description.bn_epsilon) move_epsilon(file, epsilon, description.bn_epsilon);
  if (needs_prelu(description)) add_prelu_slopes(file, layout, leaky_slope_of(description));

  io::write_safetensors(folder / kTimmWeights, file);
  write_file(
      folder / kTimmConfig,
      config_of(description, layout, file).dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
  write_file(folder / kTimmClassMap, class_map_of(description.classes));
  if (!data::are_numbered(description.classes)) {
    console::info("timm numbers class folders in its own order; give its scripts --class-map {}",
                  (folder / kTimmClassMap).string());
  }
}

}  // namespace kiln::train
