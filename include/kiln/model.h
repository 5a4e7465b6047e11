#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/augmentation.h"
#include "kiln/image_size.h"
#include "kiln/layers.h"
#include "kiln/model_options.h"

namespace kiln {

using NamedTensors = std::map<std::string, Tensor>;

/// How a model sees images, unless its weights or the user say otherwise.
struct UsualInput {
  data::Interpolation interpolation = data::Interpolation::bilinear;
  std::optional<double> crop_pct = {};  ///< Left out, it follows from the size.
  Normalization normalization = {};
};

struct Model {
  /// Normalised images to logits.
  std::function<Tensor(const Scope&, Tensor, const ModelOptions&)> forward;
  int default_classes = 1000;
  ImageSize default_image_size = 224;
  /// The layer whose shape follows the number of classes.
  std::string head = "fc";
  /// Its own name, which is timm's if timm has it. `find_model` fills this in, also when given an alias.
  std::string name = {};
  /// The task that it is trained for, unless `--task` names another.
  std::string task = "classification";
  /// For a task that needs more than logits: the outputs of several heads, or of inner layers.
  std::function<NamedTensors(const Scope&, Tensor, const ModelOptions&)> features = {};
  /// Those of `features` that `--task probe` may classify from.
  std::vector<std::string> layers_to_probe = {};
  /// Each becomes a flag. Any other option is refused.
  std::vector<ModelOption> options = {};
  UsualInput usual_input = {};
  float bn_epsilon = 1e-5F;  ///< Unless its weights or `--bn-eps` say otherwise.
  bool is_in_timm = false;   ///< Whether timm builds the same network from its name.
  std::string tag = {};      ///< What its name was given with, such as "a1_in1k". `find_model` fills this in.
  std::string usual_tag = {};  ///< Of the weights that `--pretrained` takes for the name alone.
  /// A regular expression for `--layer-decay`. In the order that the parameters are used, a layer begins
  /// wherever its match in their names changes. One with no match stays in the layer before.
  std::string layers = R"(^[^.]+(\.\d+)*)";
};

/// Models that share a definition, such as a ResNet at any depth.
struct ModelFamily {
  /// The members that `kiln models` lists; `find` may know more.
  std::vector<std::string> names;
  /// Nothing for a name of another family; throws for one of this family that cannot be built.
  std::function<std::optional<Model>(std::string_view name)> find;
  /// Other names for some members, and the member that each means.
  std::map<std::string, std::string> aliases = {};
  /// Adapts a member to the tag that its name was given with, such as "ra_in1k".
  std::function<void(Model&, std::string_view tag)> apply_tag = {};
  bool is_built_in = false;
};

/// The family of exactly these models, which have their names set.
ModelFamily family_of(std::vector<Model> members);

/// Makes a family known to `find_model`, and so to `--model`. Its names hide any built-in models that have
/// them.
void register_models(ModelFamily family);

/// The same for a single model.
void register_model(const std::string& name, Model model);

/// Takes a name or an alias, which may end in the tag of timm's weights, as "resnet50.a1_in1k" does. Throws
/// an Error that lists the known names if there is no such model.
Model find_model(std::string_view name);
/// Likewise, but nothing if no family knows the name.
std::optional<Model> look_up_model(std::string_view name);

std::vector<std::string> model_names();

}  // namespace kiln
