#include "train/description_format.h"

#include "base/check.h"
#include "base/json.h"
#include "data/names.h"
#include "model/options.h"
#include "train/description.h"

// These fix the names in a checkpoint's metadata, so renaming a field here changes the format.
namespace kiln {
NLOHMANN_JSON_SERIALIZE_ENUM(Normalization::Per, {{Normalization::Per::channel, "channel"},
                                                  {Normalization::Per::position, "position"},
                                                  {Normalization::Per::image, "image"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Normalization, mean, deviation, per, position_mean,
                                                position_deviation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ImageSize, height, width)
}  // namespace kiln

namespace kiln::train {
namespace {

using Json = nlohmann::json;

Json encode_preprocessing(const data::Preprocessing& input) {
  return {{"size", input.size},
          {"channels", input.channels},
          {"crop_pct", input.crop_pct},
          {"crop_mode", data::kCropModes[input.crop_mode]},
          {"interpolation", data::kInterpolations[input.interpolation]},
          {"alpha", data::kAlphaRules[input.alpha]},
          {"exif", input.exif}};
}

ImageSize decode_size(const Json& json) {
  constexpr int kLongestSide = 8192;
  const auto size = json.get<ImageSize>();
  require(std::min(size.height, size.width) > 0 && std::max(size.height, size.width) <= kLongestSide,
          "an image cannot be {}", to_string(size));
  return size;
}

data::Preprocessing decode_preprocessing(const Json& json) {
  const auto choice = [&](const auto& names, const char* key) {
    return names.parse(key, json.at(key).get<std::string>());
  };
  return {.size = decode_size(json.at("size")),
          .channels = json.at("channels"),
          .crop_pct = json.at("crop_pct"),
          .interpolation = choice(data::kInterpolations, "interpolation"),
          .exif = json.at("exif"),
          .crop_mode = choice(data::kCropModes, "crop_mode"),
          .alpha = choice(data::kAlphaRules, "alpha")};
}

Json encode_validation(const ValidationView& view) {
  Json json = Json::object();
  if (view.size) json["size"] = *view.size;
  if (view.crop_pct) json["crop_pct"] = *view.crop_pct;
  return json;
}

ValidationView decode_validation(const Json& json) {
  ValidationView view;
  if (json.contains("size")) view.size = decode_size(json.at("size"));
  if (json.contains("crop_pct")) view.crop_pct = json.at("crop_pct");
  return view;
}

// Defaults are spelt out, so that the weights keep their meaning if a default changes.
Json encode_options(const Model& model, ModelOptions options) {
  for (const ModelOption& option : model.options) {
    options.values.emplace(option.name, option.usual);
    if (option.affects != ModelOption::Affects::function) options.values.erase(option.name);
  }
  Json json = Json::object();
  for (const auto& entry : options.values)
    std::visit([&](const auto& value) { json[entry.first] = value; }, entry.second);
  return json;
}

OptionValue decode_option(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int>();
  if (json.is_number()) return json.get<double>();
  return json.get<std::string>();
}

// Versions 1 and 2 had one square size, the options of every family for any model, and the task's options as
// the text of flags. Version 1 also had one crop mode and one rule for alpha, and at first one task.
void migrate_from_version_2(Json& json) {
  Json& input = json.at("preprocessing");
  input["size"] = ImageSize(input.at("size").get<int>());
  input.emplace("crop_mode", "center");
  input.emplace("alpha", "drop");
  json.emplace("task", "classification");
  json["validation"] = Json::object();

  const Model model = model_named(json.at("model"));
  const Json every_option = json.value("options", Json::object());
  json["options"] = Json::object();
  for (const auto& [name, value] : every_option.items()) {
    if (find_option(model, name) == nullptr) continue;
    // 0.1, and not its nearest float to 17 digits.
    json["options"][name] =
        value.is_number_float() ? Json::parse(fmt::format("{}", value.get<float>())) : value;
  }

  const Json flags = json.value("task_settings", Json::object());
  json["task_options"] = Json::object();
  for (const auto& [key, text] : flags.items())
    json["task_options"][option_name(key)] = parse_json<Json>(text.get<std::string>());
}

ModelDescription decode_description(Json json) {
  if (json.at("preprocessing").at("size").is_number()) migrate_from_version_2(json);
  ModelDescription description{.model = model_named(json.at("model")),
                               .preprocessing = decode_preprocessing(json.at("preprocessing")),
                               .validation = decode_validation(json.at("validation")),
                               .normalization = json.at("normalization"),
                               .bn_epsilon = json.at("bn_epsilon"),
                               .classes = json.at("classes"),
                               .task = json.at("task")};
  description.preprocessing.border_color = data::color_of(description.normalization.mean);
  for (const auto& [name, value] : json.at("options").items())
    description.options.values[name] = decode_option(value);
  for (const auto& [name, value] : json.at("task_options").items())
    description.task_options[name] = value.dump();
  const Model& model = description.model;
  if (model.forward || model.features) completed(model, description.options);  // For its checks.
  return description;
}

}  // namespace

std::string format_description(const ModelDescription& description) {
  Json json{{"model", description.model.name},
            {"options", encode_options(description.model, description.options)},
            {"preprocessing", encode_preprocessing(description.preprocessing)},
            {"validation", encode_validation(description.validation)},
            {"normalization", description.normalization},
            {"bn_epsilon", description.bn_epsilon},
            {"classes", description.classes},
            {"task", description.task},
            {"task_options", Json::object()}};
  for (const auto& [name, text] : description.task_options) json["task_options"][name] = Json::parse(text);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

ModelDescription parse_description(const std::string& text, const std::string& origin) {
  try {
    return decode_description(parse_json<Json>(text));
  } catch (const std::exception& error) {
    fail("{} is damaged, in its description of the model: {}", origin, error.what());
  }
}

}  // namespace kiln::train
