#include "kiln/error.h"
#include "models/families.h"

namespace kiln {
namespace {

std::vector<ModelFamily>& families() {
  static std::vector<ModelFamily> all{models::resnets(), models::cifar_resnets()};
  return all;
}

}  // namespace

void register_models(ModelFamily family) { families().push_back(std::move(family)); }

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  for (const ModelFamily& family : families())
    names.insert(names.end(), family.names.begin(), family.names.end());
  return names;
}

Model find_model(std::string_view name) {
  for (const ModelFamily& family : families()) {
    if (std::optional<Model> model = family.find(name)) return *model;
  }
  std::string message = "unknown model '" + std::string(name) + "'; the models are";
  for (const std::string& known : model_names()) message.append(" ").append(known);
  throw Error(message);
}

}  // namespace kiln
