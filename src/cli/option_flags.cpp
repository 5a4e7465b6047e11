#include "cli/option_flags.h"

#include <algorithm>

#include "base/check.h"
#include "base/console.h"
#include "model/options.h"

namespace kiln::cli {
namespace {

constexpr const char* kDropRate = "drop_rate";

const ModelOption* option_with_flag(const Model& model, const std::string& flag) {
  const auto found = std::ranges::find(model.options, flag, flag_of);
  return found == model.options.end() ? nullptr : &*found;
}

void refuse_or_note(const std::string& flag, Flag::Origin origin, const Model& model) {
  if (origin == Flag::Origin::command_line)
    throw UsageError(fmt::format("{} is not an option of {}; {}", flag, model.name, describe_options(model)));
  // A recipe may be borrowed for another model. To turn off what a model lacks changes nothing.
  if (origin == Flag::Origin::config && !flag.starts_with("--no-"))
    console::info("Note: the config's {} is ignored, as {} has no such option", flag.substr(2), model.name);
}

}  // namespace

OptionFlags::OptionFlags(Kinds kinds) : kinds_(kinds) {
  for (const std::string& name : model_names()) {
    const Model model = find_model(name);
    for (const ModelOption& option : model.options) {
      if (kinds == Kinds::all || option.affects == ModelOption::Affects::function) declare(option, model);
    }
  }
}

// Models may share a flag. It then takes whatever one of them does, and the chosen model judges the value.
void OptionFlags::declare(const ModelOption& option, const Model& model) {
  for (Entry& entry : entries_) {
    ModelOption& shared = entry.option;
    if (flag_of(shared) != flag_of(option)) continue;
    require(shared.usual.index() == option.usual.index(),
            "{} declares {} with another type than an earlier model does; give it a flag of its own",
            model.name, flag_of(option));
    shared.range = {std::min(shared.range.min, option.range.min),
                    std::max(shared.range.max, option.range.max)};
    if (shared.choices != option.choices) shared.choices.clear();
    return;
  }
  Entry& entry = entries_.emplace_back(Entry{option, false});
  if (std::holds_alternative<int>(option.usual)) entry.given.emplace<std::optional<int>>();
  if (std::holds_alternative<double>(option.usual)) entry.given.emplace<std::optional<double>>();
  if (std::holds_alternative<std::string>(option.usual)) entry.given.emplace<std::string>();
}

std::vector<Flag> OptionFlags::flags() {
  std::vector<Flag> flags;
  flags.reserve(entries_.size() + 1);
  for (Entry& entry : entries_) {
    flags.push_back({.names = flag_names(entry.option),
                     .target = std::visit([](auto& given) { return Flag::Target(&given); }, entry.given),
                     .help = entry.option.help,
                     .range = entry.option.range,
                     .choices = entry.option.choices,
                     .origin = &entry.origin});
  }
  if (kinds_ == Kinds::all) {
    flags.push_back({.names = "--drop-enabled,--drop_enabled",
                     .target = &drop_enabled_,
                     .help = "The same as --drop 0.5",
                     .origin = &drop_enabled_origin_});
  }
  return flags;
}

std::optional<OptionValue> OptionFlags::value_of(const Entry& entry) {
  if (const auto* whole = std::get_if<std::optional<int>>(&entry.given)) return *whole;
  if (const auto* number = std::get_if<std::optional<double>>(&entry.given)) return *number;
  if (const auto* word = std::get_if<std::string>(&entry.given))
    return word->empty() ? std::nullopt : std::optional<OptionValue>(*word);
  if (!std::get<bool>(entry.given)) return std::nullopt;
  return OptionValue(!std::get<bool>(entry.option.usual));
}

void OptionFlags::check(const Model& model) const {
  for (const Entry& entry : entries_) {
    const std::string flag = flag_of(entry.option);
    if (option_with_flag(model, flag) == nullptr) refuse_or_note(flag, entry.origin, model);
  }
  if (find_option(model, kDropRate) == nullptr) refuse_or_note("--drop-enabled", drop_enabled_origin_, model);
  ModelOptions given;
  apply(model, given);
  completed(model, given);
}

void OptionFlags::apply(const Model& model, ModelOptions& options) const {
  if (drop_enabled_ && find_option(model, kDropRate) != nullptr) options.values[kDropRate] = 0.5;
  for (const Entry& entry : entries_) {
    const ModelOption* own = option_with_flag(model, flag_of(entry.option));
    if (const std::optional<OptionValue> value = value_of(entry); value && own != nullptr)
      options.values[own->name] = *value;
  }
}

}  // namespace kiln::cli
