#include <fmt/ranges.h>

#include <algorithm>

#include "base/check.h"
#include "base/suggest.h"
#include "model/options.h"

namespace kiln {
namespace {

std::vector<ModelFamily>& families() {
  static std::vector<ModelFamily> all;
  return all;
}

// So that the model's code meets only options that it declares, and each with a value.
template <class Result>
void complete_options_of(std::function<Result(const Scope&, Tensor, const ModelOptions&)>& function,
                         const Model& model) {
  if (!function) return;
  function = [plain = function,
              declared = Model{.name = model.name, .options = model.options, .bn_epsilon = model.bn_epsilon}](
                 const Scope& scope, Tensor x, const ModelOptions& options) {
    scope.offer_bn_epsilon(declared.bn_epsilon);
    return plain(scope, x, completed(declared, options));
  };
}

std::optional<Model> member_of(const ModelFamily& family, std::string_view name, std::string_view tag) {
  const auto alias = family.aliases.find(std::string(name));
  const std::string_view own_name = alias == family.aliases.end() ? name : alias->second;
  std::optional<Model> model = family.find(own_name);
  if (!model) return std::nullopt;
  model->name = own_name;
  model->tag = tag;
  if (family.apply_tag) family.apply_tag(*model, tag);
  complete_options_of(model->forward, *model);
  complete_options_of(model->features, *model);
  return model;
}

std::optional<Model> tagged_model(std::string_view name, std::string_view tag) {
  for (const bool is_built_in : {false, true}) {
    for (const ModelFamily& family : families()) {
      if (family.is_built_in != is_built_in) continue;
      if (std::optional<Model> model = member_of(family, name, tag)) return model;
    }
  }
  return std::nullopt;
}

}  // namespace

ModelFamily family_of(std::vector<Model> members) {
  ModelFamily family;
  for (const Model& model : members) family.names.push_back(model.name);
  family.find = [members = std::move(members)](std::string_view name) -> std::optional<Model> {
    const auto found = std::ranges::find(members, name, &Model::name);
    return found == members.end() ? std::nullopt : std::optional(*found);
  };
  return family;
}

void register_models(ModelFamily family) {
  for (const ModelFamily& other : families()) {
    for (const std::string& name : family.names) {
      require(other.is_built_in != family.is_built_in || std::ranges::count(other.names, name) == 0,
              "there is already a model named '{}'", name);
    }
  }
  families().push_back(std::move(family));
}

void register_model(const std::string& name, Model model) {
  model.name = name;
  register_models(family_of({std::move(model)}));
}

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  for (const ModelFamily& family : families()) {
    for (const std::string& name : family.names) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

std::optional<Model> look_up_model(std::string_view name) {
  if (std::optional<Model> model = tagged_model(name, "")) return model;
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos || dot + 1 == name.size()) return std::nullopt;
  return tagged_model(name.substr(0, dot), name.substr(dot + 1));
}

Model find_model(std::string_view name) {
  if (std::optional<Model> model = look_up_model(name)) return std::move(*model);
  const std::string_view in_hub = name.substr(name.rfind('/') + 1);
  fail("unknown model '{}'{}; the models are {}", name,
       suggestion(in_hub.substr(0, in_hub.find('.')), model_names()), fmt::join(model_names(), " "));
}

}  // namespace kiln
