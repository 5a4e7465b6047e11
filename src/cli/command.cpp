#include "cli/command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>
#include <set>

#include "base/check.h"
#include "base/file.h"
#include "base/suggest.h"
#include "cli/config_file.h"
#include "cli/version.h"
#include "train/settings.h"

namespace kiln::cli {
namespace {

// The type of each number in a flag's target.
template <class T>
struct NumberOf : std::type_identity<T> {};
template <class T>
struct NumberOf<std::optional<T>> : std::type_identity<T> {};
template <class T>
struct NumberOf<std::vector<T>> : std::type_identity<T> {};

// Takes a decimal number, and respells a whole one, which CLI11 would read as octal after a 0.
template <class Number>
CLI::Validator decimal_within(Range range) {
  const auto check = [range](std::string& text) -> std::string {
    CLI::detail::trim(text);
    const bool has_plus = text.starts_with('+') && !text.starts_with("+-");
    const char* end = text.data() + text.size();
    std::conditional_t<std::is_integral_v<Number>, Number, double> number = 0;
    const auto [stop, error] = std::from_chars(text.data() + (has_plus ? 1 : 0), end, number);
    if (error == std::errc::invalid_argument || stop != end)
      return fmt::format("'{}' is not a {}number", text, std::is_integral_v<Number> ? "whole " : "");
    if (error != std::errc()) return text + " is out of range";
    if constexpr (std::is_integral_v<Number>) text = std::to_string(number);
    const auto value = static_cast<double>(number);
    if (value >= range.min && value <= range.max) return "";
    if (range.max < Range().max)
      return fmt::format("{} is not between {} and {}", text, range.min, range.max);
    return value < range.min ? fmt::format("{} is less than {}", text, range.min) : text + " is not finite";
  };
  return {check, ""};
}

// Takes a choice in any letter case, and respells it.
CLI::Validator one_of(const std::vector<std::string>& choices) {
  const auto check = [choices](std::string& text) -> std::string {
    const auto found = std::ranges::find(choices, CLI::detail::to_lower(text), CLI::detail::to_lower);
    if (found == choices.end())
      return fmt::format("'{}'{} is not one of {}", text, suggestion(text, choices),
                         fmt::join(choices, ", "));
    text = *found;
    return "";
  };
  return {check, fmt::format("{{{}}}", fmt::join(choices, ","))};
}

std::vector<std::string> long_flags(const CLI::App& app, const std::string& prefix) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back(prefix + name);
  }
  return names;
}

// What follows an unknown flag's name in a message. `prefix` is "--", or nothing for a config's key.
std::string advice_on(const std::string& name, const std::string& prefix, const CLI::App& app,
                      const Command* command) {
  const std::string flag = name.starts_with('-') ? name : "--" + name;
  if (command != nullptr && command->equivalents.contains(flag))
    return " (" + command->equivalents.at(flag) + ")";
  return suggestion(name, long_flags(app, prefix));
}

// "unknown flag A", or a line for each of several.
std::string describe_all(std::string_view kind, const std::vector<std::string>& items) {
  if (items.size() == 1) return fmt::format("unknown {} {}; ", kind, items[0]);
  return fmt::format("{} unknown {}s:\n  {}\n", items.size(), kind, fmt::join(items, "\n  "));
}

// Of the words that the parser had no use for; empty if there are none.
std::string describe_unknown(const CLI::App& app, const Command* command) {
  const std::vector<std::string> left = app.remaining();
  if (left.empty())
    return app.get_subcommands().empty() ? "" : describe_unknown(*app.get_subcommands()[0], command);
  std::vector<std::string> commands;
  for (const CLI::App* below : app.get_subcommands({})) commands.push_back(below->get_name());
  if (!commands.empty() && !left[0].starts_with('-'))
    return fmt::format("unknown command '{}'{}; see --help", left[0], suggestion(left[0], commands));
  std::vector<std::string> flags;
  for (const std::string& word : left) {
    const std::string name = word.substr(0, word.find('='));
    if (name.starts_with('-') && name.find_first_not_of("-.0123456789") < 3)
      flags.push_back(name + advice_on(name, "--", app, command));
  }
  if (flags.empty()) return fmt::format("'{}' is neither a flag nor a flag's value; see --help", left[0]);
  return describe_all("flag", flags) + "see --help";
}

template <class T>
CLI::Option* add(CLI::App& app, const Flag& flag, T* target) {
  if constexpr (std::is_same_v<T, bool>) {
    return app.add_flag(flag.names, *target, flag.help);
  } else {
    CLI::Option* option = app.add_option(flag.names, *target, flag.help);
    if constexpr (std::is_same_v<T, std::vector<double>>) {
      option->delimiter(',');
      if (flag.count > 0) option->expected(flag.count)->allow_extra_args(false);
    } else if constexpr (!std::is_same_v<T, std::vector<std::string>>) {
      option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
      if (!flag.required) option->capture_default_str();
    }
    if constexpr (!std::is_same_v<T, std::string> && !std::is_same_v<T, std::vector<std::string>>) {
      option->transform(decimal_within<typename NumberOf<T>::type>(flag.range));
    }
    return option;
  }
}

void add_flags(CLI::App& app, const Command& command) {
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      CLI::Option* option = std::visit([&](auto* target) { return add(app, flag, target); }, flag.target);
      option->group(group.title);
      if (!flag.choices.empty()) option->transform(one_of(flag.choices));
      if (!flag.if_bare.empty()) option->expected(0, 1)->default_str(flag.if_bare);
      if (flag.required) option->description(flag.help + " (required)");
    }
  }
  app.footer((command.notes.empty() ? "" : command.notes + "\n") + "Example:\n  " + command.example);
}

// Batch_Size and batch-size are one key.
std::string normal_key(const std::string& name) {
  std::string key = CLI::detail::to_lower(name);
  std::ranges::replace(key, '_', '-');
  return key;
}

std::string config_help(const Command& command) {
  std::string help = "TOML file whose keys are the long flag names; flags override it";
  if (command.built_in_configs.empty()) return help;
  return fmt::format("{}. Built in: {}", help, fmt::join(std::views::keys(command.built_in_configs), ", "));
}

using Keys = std::set<std::string>;

std::string long_name(const Flag& flag) {
  return flag.names.starts_with('-') ? "--" + key_of(flag) : flag.names;
}

Keys typed_keys(const CLI::App& app, const Command& command) {
  Keys keys;
  for (const Flag& flag : flags_of(command)) {
    if (app.count(long_name(flag)) > 0) keys.insert(key_of(flag));
  }
  return keys;
}

Keys overridden_keys(const Command& command, const Keys& given) {
  Keys keys;
  for (const Flag& flag : flags_of(command)) {
    if (flag.overrides.empty() || !given.contains(key_of(flag))) continue;
    for (const std::string& key : CLI::detail::split(flag.overrides, ',')) keys.insert(key);
  }
  return keys;
}

std::vector<ConfigEntry> read_config(const Command& command, const std::string& path) {
  const auto built_in = command.built_in_configs.find(path);
  if (built_in != command.built_in_configs.end()) return parse_config(built_in->second, path);
  if (!std::filesystem::exists(path)) {
    const auto keys = std::views::keys(command.built_in_configs);
    const std::vector<std::string> names(keys.begin(), keys.end());
    fail("--config {} is neither a file nor a recipe{}; the recipes are {}", path, suggestion(path, names),
         fmt::join(names, ", "));
  }
  return parse_config(read_text(path), path);
}

void require_known_keys(const CLI::App& app, const Command& command, const std::string& path,
                        std::span<const ConfigEntry> entries) {
  std::vector<std::string> unknown;
  for (const ConfigEntry& entry : entries) {
    const std::string name = normal_key(entry.key);
    if (name == "config" || name == "help" || app.get_option_no_throw("--" + name) == nullptr)
      unknown.push_back(fmt::format("'{}'{}", entry.key, advice_on(name, "", app, &command)));
  }
  if (unknown.empty()) return;
  throw UsageError(fmt::format("{}: {}keys are the long flags of 'kiln {} --help'", path,
                               describe_all("key", unknown), app.get_name()));
}

// Gives the file's values to the flags that the command line left alone, and returns their keys.
Keys apply_config(CLI::App& app, const Command& command, const std::string& path, const Keys& typed) {
  const Keys overridden = overridden_keys(command, typed);
  Keys seen;
  Keys applied;
  const std::vector<ConfigEntry> entries = read_config(command, path);
  require_known_keys(app, command, path, entries);
  for (const ConfigEntry& entry : entries) {
    CLI::Option* option = app.get_option("--" + normal_key(entry.key));
    const std::string& key = option->get_lnames().front();
    const bool is_list = option->get_items_expected_max() > 1;
    if (!seen.insert(key).second || (!is_list && entry.values.size() > 1))
      throw UsageError(fmt::format("{}: '{}' has more than one value", path, entry.key));
    if (!is_list && entry.values.empty())
      throw UsageError(fmt::format("{}: '{}' has no value", path, entry.key));
    if (typed.contains(key) || overridden.contains(key)) continue;
    applied.insert(key);
    try {
      if (entry.values.empty()) {
        train::apply_settings({{key, "[]"}}, flags_of(command));  // The parser cannot be given nothing.
      } else {
        option->add_result(entry.values)->run_callback();
      }
    } catch (const CLI::Error& error) {
      throw UsageError(fmt::format("{}: {}", path, error.what()));
    }
  }
  return applied;
}

// Marks those of `keys` that have no origin yet.
void mark_origins(const Command& command, const Keys& keys, Flag::Origin origin) {
  for (const Flag& flag : flags_of(command)) {
    if (flag.origin != nullptr && *flag.origin == Flag::Origin::nowhere && keys.contains(key_of(flag)))
      *flag.origin = origin;
  }
}

// Returns the keys of the flags that took a stored value.
Keys inherit(const Command& command, const Keys& given) {
  const train::Settings stored = command.inherited();
  const Keys overridden = overridden_keys(command, given);
  Keys taken;
  for (const Flag& flag : flags_of(command)) {
    const std::string key = key_of(flag);
    if (!stored.contains(key) || given.contains(key) || overridden.contains(key)) continue;
    // A default that means "not set" may lie outside the range which a value is held to.
    if (train::settings_of({&flag, 1}).at(key) != stored.at(key)) train::apply_settings(stored, {&flag, 1});
    taken.insert(key);
  }
  return taken;
}

// Checked here, not by the parser, because a config file or a stored run may supply a required flag.
void check_required(const Command& command, const Keys& present) {
  for (const Flag& flag : flags_of(command)) {
    if (flag.required && !present.contains(key_of(flag)))
      throw UsageError(fmt::format("{} is required; see 'kiln {} --help'", long_name(flag), command.name));
  }
}

// The command line goes before the config file, and that before a stored run.
void complete(CLI::App& app, const Command& command, const std::string& config) {
  Keys present = typed_keys(app, command);
  mark_origins(command, present, Flag::Origin::command_line);
  if (!config.empty()) present.merge(apply_config(app, command, config, present));
  mark_origins(command, present, Flag::Origin::config);
  if (command.amend) present.merge(command.amend());
  if (command.inherited) present.merge(inherit(command, present));
  mark_origins(command, present, Flag::Origin::stored);
  check_required(command, present);
}

Arguments arguments_of(std::span<const Command> commands, const std::vector<std::string>& words) {
  if (words.empty()) return {};
  const auto command = std::ranges::find(commands, words[0], &Command::name);
  if (command == commands.end() || !command->translate) return {words};
  Arguments arguments = command->translate({words.begin() + 1, words.end()});
  arguments.words.insert(arguments.words.begin(), words[0]);
  return arguments;
}

// The parser's messages start with the flag that they are about.
std::string as_typed(const std::string& message, const Arguments& arguments) {
  const auto typed = arguments.typed_as.find(message.substr(0, message.find(':')));
  return typed == arguments.typed_as.end() ? message : typed->second + message.substr(typed->first.size());
}

}  // namespace

std::vector<Flag> flags_of(const Command& command) {
  std::vector<Flag> flags;
  for (const FlagGroup& group : command.groups) std::ranges::copy(group.flags, std::back_inserter(flags));
  return flags;
}

const Command* parse(std::span<const Command> commands, int argc, const char* const* argv) {
  CLI::App root("kiln trains convolutional image models, on CUDA or the CPU, on one rank or many.", "kiln");
  root.set_version_flag("--version", version_text, "Print the versions of kiln and its libraries");
  root.require_subcommand(0, 1);

  std::string config;
  std::map<std::string, CLI::App*> families;
  std::vector<CLI::App*> apps;
  for (const Command& command : commands) {
    CLI::App* parent = &root;
    const size_t space = command.name.find(' ');
    const std::string word = command.name.substr(space + 1);
    if (space != std::string::npos) {
      const std::string family = command.name.substr(0, space);
      if (!families.contains(family))
        families[family] = root.add_subcommand(family)->require_subcommand(0, 1);
      parent = families[family];
      const std::string listed = parent->get_description();
      parent->description(listed.empty() ? "Commands: " + word : fmt::format("{}, {}", listed, word));
    }
    CLI::App* app = apps.emplace_back(parent->add_subcommand(word, command.summary));
    if (command.reads_config) {
      app->add_option("--config", config, config_help(command))->take_last();
    }
    add_flags(*app, command);
  }

  const Arguments arguments = arguments_of(commands, {argv + 1, argv + argc});
  try {
    root.parse(std::vector(arguments.words.rbegin(), arguments.words.rend()));
  } catch (const CLI::Success& request) {
    root.exit(request);
    return nullptr;
  } catch (const CLI::Error& error) {
    const size_t named = std::ranges::find_if(apps, &CLI::App::parsed) - apps.begin();
    const std::string unknown = describe_unknown(root, named < apps.size() ? &commands[named] : nullptr);
    if (!unknown.empty()) throw UsageError(unknown);
    throw UsageError(fmt::format("{}; see --help", as_typed(error.what(), arguments)));
  }
  for (size_t i = 0; i < commands.size(); ++i) {
    if (!apps[i]->parsed()) continue;
    complete(*apps[i], commands[i], config);
    return &commands[i];
  }
  throw UsageError("name a command\n\n" + root.help());
}

}  // namespace kiln::cli
