#include <algorithm>

#include "base/suggest.h"
#include "kiln/error.h"
#include "models/families.h"
#include "models/parts.h"

namespace kiln {
namespace {

std::vector<ModelFamily>& families() {
  static std::vector<ModelFamily> all{models::resnets(), models::resnets_v2(),    models::darknets(),
                                      models::hrnets(),  models::cifar_resnets(), models::wide_resnets(),
                                      models::alexnets()};
  return all;
}

// The names that the recipes' original scripts use.
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"resnet50v1_b", "resnet50"},
    {"resnet50v1_c", "resnet50c"},
    {"resnet50v1_d", "resnet50d"},
    {"resnet101v1_b", "resnet101"},
    {"resnet101v1_c", "resnet101c"},
    {"resnet101v1_d", "resnet101d"},
    {"hrnet_w18c", "hrnet_w18"},
    {"hrnet_w32c", "hrnet_w32"},
    {"cond_cifar_resnet", "condconv_resnet56"}};

}  // namespace

void register_models(ModelFamily family) {
  const std::vector<std::string> taken = model_names();
  for (const std::string& name : family.names) {
    if (std::ranges::count(taken, name) > 0) throw Error("there is already a model named '" + name + "'");
  }
  families().push_back(std::move(family));
}

void register_model(const std::string& name, Model model) {
  model.name = name;
  register_models(models::family_of({std::move(model)}));
}

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  for (const ModelFamily& family : families())
    names.insert(names.end(), family.names.begin(), family.names.end());
  return names;
}

Model find_model(std::string_view name) {
  for (const auto& [alias, own_name] : kAliases) {
    if (name == alias) name = own_name;
  }
  for (const ModelFamily& family : families()) {
    if (std::optional<Model> model = family.find(name)) {
      model->name = name;
      return *model;
    }
  }
  std::string message =
      "unknown model '" + std::string(name) + "'" + suggestion(name, model_names()) + "; the models are";
  for (const std::string& known : model_names()) message.append(" ").append(known);
  throw Error(message);
}

}  // namespace kiln
