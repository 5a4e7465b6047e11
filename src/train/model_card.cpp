#include "train/model_card.h"

#include "base/check.h"
#include "base/json.h"
#include "data/names.h"
#include "model/options.h"

// These fix the names in a checkpoint's metadata, so renaming a field here changes the format.
namespace kiln {
NLOHMANN_JSON_SERIALIZE_ENUM(Normalization::Per, {{Normalization::Per::channel, "channel"},
                                                  {Normalization::Per::position, "position"},
                                                  {Normalization::Per::image, "image"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Normalization, mean, deviation, per, position_mean,
                                                position_deviation)
}  // namespace kiln

namespace kiln::data {

static void to_json(nlohmann::json& json, const Preprocessing& input) {
  json = {{"size", input.size},
          {"channels", input.channels},
          {"crop_pct", input.crop_pct},
          {"crop_mode", kCropModes[input.crop_mode]},
          {"interpolation", kInterpolations[input.interpolation]},
          {"alpha", kAlphaRules[input.alpha]},
          {"exif", input.exif}};
}

// Cards without a crop mode or a rule for alpha were written when there was one of each.
static void from_json(const nlohmann::json& json, Preprocessing& input) {
  input = {
      .size = json.at("size"),
      .channels = json.at("channels"),
      .crop_pct = json.at("crop_pct"),
      .interpolation = kInterpolations.parse("interpolation", json.at("interpolation").get<std::string>()),
      .exif = json.at("exif"),
      .crop_mode = kCropModes.parse("crop_mode", json.value("crop_mode", "center")),
      .alpha = kAlphaRules.parse("alpha", json.value("alpha", "drop"))};
}

}  // namespace kiln::data

namespace kiln::train {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelCard, model, classes, preprocessing, normalization, bn_epsilon)

// With their defaults spelt out, so that the weights keep their meaning if a default changes.
static Json stored_options(const ModelCard& card) {
  Json json = Json::object();
  const Model model = look_up_model(card.model).value_or(Model());
  for (const ModelOption& option : model.options) {
    if (option.affects != ModelOption::Affects::function) continue;
    const auto given = card.options.values.find(option.name);
    std::visit([&](const auto& value) { json[option.name] = value; },
               given == card.options.values.end() ? option.usual : given->second);
  }
  return json;
}

// A file may hold the options of every family.
static ModelOptions options_of(const Json& json, const std::string& name) {
  ModelOptions options;
  const Model model = look_up_model(name).value_or(Model());
  for (const ModelOption& option : model.options) {
    if (!json.contains(option.name)) continue;
    std::visit([&](auto value) { options.values[option.name] = json.at(option.name).get_to(value); },
               option.usual);
  }
  return options;
}

TaskSetup ModelCard::setup() const {
  TaskSetup setup{.model = find_model(model),
                  .options = options,
                  .image_size = preprocessing.size,
                  .channels = preprocessing.channels,
                  .normalization = normalization,
                  .bn_epsilon = bn_epsilon,
                  .classes = classes};
  setup.options.classes = static_cast<int>(classes.size());
  return setup;
}

std::unique_ptr<Task> ModelCard::make_task() const {
  std::unique_ptr<Task> made = kiln::make_task(task);
  apply_settings(task_settings, made->stored_flags());
  return made;
}

data::Preprocessing usual_preprocessing(const Model& model) {
  const int size = model.default_image_size;
  if (size == 224) return {.alpha = data::Alpha::drop};
  // Networks of 256 pixels are scored with the shorter side at 280; those for thumbnails see all of it.
  return {.size = size, .crop_pct = size == 256 ? 0.914 : 1, .alpha = data::Alpha::drop};
}

std::string format_card(const ModelCard& card) {
  Json json = card;
  json["options"] = stored_options(card);
  json["task"] = card.task;
  json["task_settings"] = card.task_settings;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

ModelCard parse_card(const std::string& text, const std::string& origin) {
  try {
    const Json json = parse_json<Json>(text);
    auto card = json.get<ModelCard>();
    card.preprocessing.border_color = data::color_of(card.normalization.mean);
    card.options = options_of(json.value("options", Json::object()), card.model);
    card.task = json.value("task", card.task);
    card.task_settings = json.value("task_settings", Settings());
    return card;
  } catch (const std::exception& error) {
    fail("{} is damaged, in its description of the model: {}", origin, error.what());
  }
}

}  // namespace kiln::train
