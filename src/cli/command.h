// Commands and their flags as plain data. Only command.cpp sees the parsing library.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"
#include "kiln/flag.h"

namespace kiln::cli {

/// A mistake in the arguments themselves; exit status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

inline constexpr Range kNotNegative{.min = 0};
inline constexpr Range kProbability{0, 1};

struct FlagGroup {
  std::string title;
  std::vector<Flag> flags;
};

/// The words after a command's name.
struct Arguments {
  std::vector<std::string> words;
  std::map<std::string, std::string> typed_as = {};  ///< The user's spelling of each flag that was respelled.
};

struct Command {
  std::string name;  ///< "train", or two words such as "bench step".
  std::string summary;
  std::string example;
  std::vector<FlagGroup> groups;
  /// Returns the exit status. It owns whatever the flags point to.
  std::function<int()> run;
  bool reads_config = false;  ///< Whether `--config FILE.toml` may supply the flags.
  std::map<std::string, std::string_view> built_in_configs = {};  ///< What `--config NAME` reads.
  /// Lets a one-word command take another program's flags.
  std::function<Arguments(const std::vector<std::string>&)> translate = {};
  std::string notes = {};  ///< Ends the help.
  /// Values for the flags that neither the command line nor the config gave, as train::Settings has them. It
  /// is called once those two have been applied.
  std::function<std::map<std::string, std::string>()> inherited = {};
  /// Throws what `run` would throw for its flags alone, at once. It may fill in their defaults.
  std::function<void()> check = {};
  /// Sets flags from others, once the command line and the config have been applied. Returns their keys.
  std::function<std::set<std::string>()> amend = {};
  /// What to tell someone who gives one of these flags, which the command lacks.
  std::map<std::string, std::string> equivalents = {};
};

std::vector<Flag> flags_of(const Command& command);

/// Fills in the flags of the command that the arguments name, and returns it. Returns null after
/// printing the help or the version. Throws UsageError for arguments that do not parse.
const Command* parse(std::span<const Command> commands, int argc, const char* const* argv);

}  // namespace kiln::cli
