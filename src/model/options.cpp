#include "model/options.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/check.h"

namespace kiln {
namespace {

template <class T>
const T& value_of(const ModelOptions& options, const std::string& name, const char* kind) {
  const auto found = options.values.find(name);
  require(found != options.values.end() && std::holds_alternative<T>(found->second),
          "the model reads '{}' as {}, and Model::options declares no such option", name, kind);
  return std::get<T>(found->second);
}

bool allows(const ModelOption& option, const OptionValue& value) {
  if (value == option.usual) return true;
  if (value.index() != option.usual.index()) return false;
  const auto is_in_range = [&](double number) {
    return number >= option.range.min && number <= option.range.max;
  };
  if (const auto* whole = std::get_if<int>(&value)) return is_in_range(*whole);
  if (const auto* number = std::get_if<double>(&value)) return is_in_range(*number);
  const auto* word = std::get_if<std::string>(&value);
  return word == nullptr || option.choices.empty() || std::ranges::count(option.choices, *word) > 0;
}

}  // namespace

bool ModelOptions::is_on(const std::string& name) const { return value_of<bool>(*this, name, "a switch"); }

int ModelOptions::whole_number(const std::string& name) const {
  return value_of<int>(*this, name, "a whole number");
}

float ModelOptions::number(const std::string& name) const {
  return static_cast<float>(value_of<double>(*this, name, "a number"));
}

const std::string& ModelOptions::word(const std::string& name) const {
  return value_of<std::string>(*this, name, "a word");
}

const ModelOption* find_option(const Model& model, std::string_view name) {
  const auto found = std::ranges::find(model.options, name, &ModelOption::name);
  return found == model.options.end() ? nullptr : &*found;
}

std::string flag_names(const ModelOption& option) {
  if (!option.flag.empty()) return option.flag;
  std::string names = (option.usual == OptionValue(true) ? "--no-" : "--") + option.name;
  std::ranges::replace(names, '_', '-');
  return names;
}

std::string flag_of(const ModelOption& option) {
  const std::string names = flag_names(option);
  return names.substr(0, names.find(','));
}

std::string describe_options(const Model& model) {
  std::vector<std::string> flags;
  std::ranges::transform(model.options, std::back_inserter(flags), flag_of);
  return flags.empty() ? "it has none" : fmt::format("its options are {}", fmt::join(flags, ", "));
}

std::string text_of_option(const OptionValue& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

ModelOptions completed(const Model& model, ModelOptions options) {
  for (auto& [name, value] : options.values) {
    const ModelOption* option = find_option(model, name);
    if (option == nullptr) fail("{} has no option '{}'; {}", model.name, name, describe_options(model));
    if (std::holds_alternative<int>(value) && std::holds_alternative<double>(option->usual))
      value = static_cast<double>(std::get<int>(value));
    require(allows(*option, value), "{} of {} cannot be {}", flag_of(*option), model.name,
            text_of_option(value));
  }
  for (const ModelOption& option : model.options) options.values.emplace(option.name, option.usual);
  return options;
}

ModelOptions options_for_timing(const Model& model, int classes) {
  ModelOptions options{.classes = classes};
  if (find_option(model, "zero_init_last") != nullptr) options.values["zero_init_last"] = false;
  return options;
}

}  // namespace kiln
