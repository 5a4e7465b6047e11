#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/scope.h"

namespace kiln {

struct ModelOptions {
  int classes = 1000;
  /// Starts each residual block as its shortcut alone, in the models that do so by default.
  bool zero_init_last = true;
};

struct Model {
  /// Normalised images to logits.
  std::function<Tensor(const Scope&, Tensor, const ModelOptions&)> forward;
  int default_classes = 1000;
  int default_image_size = 224;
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

/// Throws an Error that lists the known names if there is no such model.
Model find_model(std::string_view name);

std::vector<std::string> model_names();

}  // namespace kiln
