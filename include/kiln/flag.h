// A command-line flag, which is also a key of config files, as plain data.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace kiln {

struct Range {
  double min = -std::numeric_limits<double>::max();
  double max = std::numeric_limits<double>::max();
};

struct Flag {
  /// A `bool` is a switch; the value found in a target before parsing is its default.
  using Target = std::variant<bool*, int*, int64_t*, float*, double*, std::string*, std::optional<int>*,
                              std::optional<double>*, std::vector<double>*, std::vector<std::string>*>;

  /// `stored` is what an earlier run had.
  enum class Origin { nowhere, config, command_line, stored };

  std::string names;  ///< "-b,--batch-size", or a bare word for a positional argument.
  Target target;
  std::string help;
  Range range = {};                       ///< For numbers, ends included.
  std::vector<std::string> choices = {};  ///< For text; empty allows any.
  bool required = false;
  /// Other flags' keys, with commas between, which a config file may not set once this one is typed.
  std::string overrides = {};
  /// Is told where the flag was given.
  Origin* origin = nullptr;
  int count = 0;             ///< Of the numbers in a list; 0 allows any.
  std::string if_bare = {};  ///< If set, the value may be left out, and is then this.
};

/// The first long name without its dashes: the flag's key in a config file.
inline std::string key_of(const Flag& flag) {
  const size_t dashes = flag.names.find("--");
  if (dashes == std::string::npos) return flag.names;
  return flag.names.substr(dashes + 2, flag.names.find(',', dashes) - dashes - 2);
}

}  // namespace kiln
