#pragma once

#include <map>

#include "cli/command.h"
#include "train/settings.h"

namespace kiln::cli {

/// Defaults that depend on the kind of run. They go to the flags that came from nowhere else, and so are
/// recorded like any other value.
class Offers {
 public:
  /// `groups`, which must be all of the command's, and whose flags this may then set.
  std::vector<FlagGroup> watched(std::vector<FlagGroup> groups);

  Flag::Origin origin_of(const std::string& key) const { return *flags_.at(key).origin; }
  bool is_given(const std::string& key) const { return origin_of(key) != Flag::Origin::nowhere; }
  /// The values of the flags that came from there.
  train::Settings given_by(Flag::Origin origin) const;

  template <class T>
  T& value_of(const std::string& key) const {
    return *std::get<T*>(flags_.at(key).target);
  }

  /// Unless the flag was given. Returns whether it took the value.
  bool offer(const std::string& key, const std::string& json);
  /// Prints the offers that were taken since the last call, if there are any.
  void tell(std::string_view title);

 private:
  std::map<std::string, Flag> flags_;
  std::map<std::string, Flag::Origin> origins_;
  std::string taken_;  ///< As on a command line.
};

}  // namespace kiln::cli
