#pragma once

#include <deque>

#include "cli/command.h"
#include "kiln/model.h"

namespace kiln::cli {

/// A flag for each option that some model declares. Which model a command is about is known only after
/// parsing. The flags point into this object.
class OptionFlags {
 public:
  /// `stored` leaves out the options that matter to training alone.
  enum class Kinds { stored, all };

  explicit OptionFlags(Kinds kinds);
  OptionFlags(const OptionFlags&) = delete;
  OptionFlags& operator=(const OptionFlags&) = delete;

  std::vector<Flag> flags();
  /// Throws UsageError for a typed flag that is no option of `model`, and notes such a key of the config.
  void check(const Model& model) const;
  /// Sets those of the model's options that the user gave.
  void apply(const Model& model, ModelOptions& options) const;

 private:
  struct Entry {
    ModelOption option;
    std::variant<bool, std::optional<int>, std::optional<double>, std::string> given;
    Flag::Origin origin = Flag::Origin::nowhere;
  };

  void declare(const ModelOption& option, const Model& model);
  /// Nothing if the flag was left out.
  static std::optional<OptionValue> value_of(const Entry& entry);

  Kinds kinds_;
  std::deque<Entry> entries_;
  bool drop_enabled_ = false;
  Flag::Origin drop_enabled_origin_ = Flag::Origin::nowhere;
};

}  // namespace kiln::cli
