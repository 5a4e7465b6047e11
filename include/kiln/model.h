#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/layers.h"

namespace kiln {

/// A model ignores the options that it has no use for.
struct ModelOptions {
  int classes = 1000;

  // These shape the function, so they are stored with the weights.
  float leaky_slope = 0.1F;  ///< Darknet's. Weights from timm need 0.01.
  int num_experts = 3;       ///< Of each conditional convolution.

  // These matter to training alone. Left out, each is the model's own choice.
  /// Starts each residual block as its shortcut alone, in the models that do so by default.
  bool zero_init_last = true;
  std::optional<FanInit> conv_init = {};
  std::optional<FanInit> dense_init = {};
  /// Of the dropout inside a pre-activation CIFAR block, in CondConv's routing (0.2 by default), or else
  /// before the classifier.
  std::optional<float> drop_rate = {};

  // AlexNet's, which shape the function and are stored too.
  bool batch_norm = false;
  bool response_norm = false;
};

using NamedTensors = std::map<std::string, Tensor>;

struct Model {
  /// Normalised images to logits.
  std::function<Tensor(const Scope&, Tensor, const ModelOptions&)> forward;
  int default_classes = 1000;
  int default_image_size = 224;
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
};

/// Models that share a definition, such as a ResNet at any depth.
struct ModelFamily {
  /// The members that `kiln models` lists; `find` may know more.
  std::vector<std::string> names;
  /// Nothing for a name of another family; throws for one of this family that cannot be built.
  std::function<std::optional<Model>(std::string_view name)> find;
};

/// Makes a family known to `find_model`, and so to `--model`.
void register_models(ModelFamily family);

/// The same for a single model.
void register_model(const std::string& name, Model model);

/// Takes a name or an alias. Throws an Error that lists the known names if there is no such model.
Model find_model(std::string_view name);

std::vector<std::string> model_names();

}  // namespace kiln
