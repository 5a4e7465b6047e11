#include <algorithm>

#include "base/check.h"
#include "base/file.h"
#include "base/json.h"
#include "data/classes.h"
#include "data/names.h"
#include "train/timm.h"

namespace kiln::train {
namespace {

using Json = nlohmann::json;

// timm writes null for what it does not know.
template <class T>
T field(const Json& object, const char* key, T fallback) {
  if (!object.contains(key) || object.at(key).is_null()) return fallback;
  try {
    return object.at(key).get<T>();
  } catch (const Json::exception&) {
    fail("{} cannot be {}", key, object.at(key).dump());
  }
}

std::optional<data::ImageShape> shape_of(const Json& input, const char* key) {
  if (field(input, key, Json()).is_null()) return std::nullopt;
  const auto size = field(input, key, std::vector<int>());
  require(size.size() == 3 && (size[0] == 1 || size[0] == 3) && std::min(size[1], size[2]) > 0 &&
              std::max(size[1], size[2]) <= 8192,
          "{} must be 1 or 3 channels, a height and a width, such as [3, 224, 224]", key);
  return data::ImageShape{size[2], size[1], size[0]};
}

std::optional<double> share_of(const Json& input, const char* key) {
  if (field(input, key, Json()).is_null()) return std::nullopt;
  const double share = field(input, key, 0.0);
  require(share >= 0.05 && share <= 1, "{} must be from 0.05 to 1", key);
  return share;
}

template <class Enum, size_t Count>
Enum choice_of(const Json& input, const char* key, const data::Names<Enum, Count>& names, Enum fallback) {
  return names.parse(key, field(input, key, std::string(names[fallback])));
}

// `own` is kiln's section, for what timm has no field for.
data::Preprocessing preprocessing_of(const Json& input, const Json& own, data::Preprocessing preprocessing) {
  const data::ImageShape shape = shape_of(input, "input_size").value_or(preprocessing.shape());
  preprocessing.channels = shape.channels;
  preprocessing.size = {shape.height, shape.width};
  preprocessing.crop_pct = share_of(input, "crop_pct").value_or(preprocessing.crop_pct);
  preprocessing.crop_mode = choice_of(input, "crop_mode", data::kCropModes, data::CropMode::centre);
  preprocessing.interpolation =
      choice_of(input, "interpolation", data::kInterpolations, data::Interpolation::bicubic);
  preprocessing.alpha = choice_of(own, "alpha", data::kAlphaRules, preprocessing.alpha);
  preprocessing.exif = field(own, "exif", preprocessing.exif);
  return preprocessing;
}

ValidationView validation_of(const Json& input) {
  const std::optional<data::ImageShape> shape = shape_of(input, "test_input_size");
  return {shape ? std::optional<ImageSize>({shape->height, shape->width}) : std::nullopt,
          share_of(input, "test_crop_pct")};
}

std::array<float, 3> per_channel(const Json& input, const char* key, const std::array<float, 3>& fallback) {
  const auto values = field(input, key, std::vector(fallback.begin(), fallback.end()));
  require(values.size() == 1 || values.size() == 3, "{} must hold one number or three", key);
  return {values[0], values[1 % values.size()], values[2 % values.size()]};
}

// The names are a list, or an object whose keys are indices.
data::Classes classes_of(const Json& config, const Json& input) {
  const int count = field(config, "num_classes", field(input, "num_classes", 1000));
  require(count >= 0 && count <= data::kMaxClasses, "num_classes cannot be {}", count);
  data::Classes classes = data::numbered_classes(count);
  const Json names =
      field(config, "label_names", field(input, "label_names", field(input, "labels", Json())));
  if (names.is_object()) {
    for (std::string& name : classes) name = field(names, name.c_str(), name);
  } else if (!names.empty()) {
    require(names.size() == classes.size(), "label_names has {} names for {} classes", names.size(), count);
    names.get_to(classes);
  }
  return classes;
}

// An argument such as output_stride changes the network but not the shapes of its tensors.
void check_model_arguments(const Json& arguments, bool from_kiln) {
  for (const auto& [key, value] : arguments.items()) {
    const bool is_harmless = key == "in_chans" || key == "num_classes" || key == "zero_init_last" ||
                             key.starts_with("drop_") || (from_kiln && key == "act_layer");
    require(is_harmless, "model_args sets {}, which kiln's models do not have", key);
  }
}

ModelDescription description_of(const Json& config, const std::optional<ModelDescription>& exported) {
  const auto architecture = field<std::string>(config, "architecture", "");
  require(!architecture.empty(), "it names no architecture, so it is not timm's");
  const Model model =
      model_named(architecture.substr(0, architecture.find('.')));  // Less the tag of the weights.
  ModelDescription description = exported.value_or(
      ModelDescription{.preprocessing = {.alpha = data::Alpha::drop}, .bn_epsilon = model.bn_epsilon});
  description.model = model;
  if (!exported) description.options = timm_options(description.model.name);

  // Old files hold these fields at the top level.
  const Json input = field(config, "pretrained_cfg", config);
  const auto pool = field<std::string>(config, "global_pool", "avg");
  require(pool == "avg", "global_pool is '{}', and kiln's models average", pool);
  check_model_arguments(field(config, "model_args", Json::object()), exported.has_value());
  description.classes = classes_of(config, input);
  description.preprocessing =
      preprocessing_of(input, field(config, "kiln", Json::object()), description.preprocessing);
  description.validation = validation_of(input);
  // timm leaves input_size at three channels when a model is made with another number.
  if (field(field(config, "model_args", Json::object()), "in_chans", 3) == 1)
    description.preprocessing.channels = 1;
  Normalization& normalization = description.normalization;
  normalization.mean = per_channel(input, "mean", normalization.mean);
  normalization.deviation = per_channel(input, "std", normalization.deviation);
  require(std::ranges::min(normalization.deviation) > 0, "std must be positive");
  description.preprocessing.border_color = data::color_of(normalization.mean);
  return description;
}

}  // namespace

ModelOptions timm_options(const std::string& model) {
  if (!model.starts_with("darknet")) return {};
  return {.values = {{"leaky_slope", kTimmLeakySlope}}};
}

ModelDescription read_timm_config(const std::filesystem::path& path,
                                  const std::optional<ModelDescription>& exported) {
  const std::string text = read_text(path);
  try {
    return description_of(parse_json<Json>(text), exported);
  } catch (const std::exception& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace kiln::train
