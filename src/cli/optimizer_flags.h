#pragma once

#include "cli/command.h"
#include "engine/update.h"

namespace kiln::cli {

/// The flags of the update, for every command that compiles one. The group points into its owner.
class OptimizerFlags {
 public:
  OptimizerFlags() : OptimizerFlags(0) {}
  explicit OptimizerFlags(float average_decay)
      : options_{.weight_decay = 1e-4F, .average_decay = average_decay} {}

  FlagGroup group();
  /// All but the loss scale, which depends on the precision. Also fills in --momentum where it was left to
  /// the rule, so call this before recording the flags.
  UpdateOptions resolve();

 private:
  UpdateRule resolve_rule();

  UpdateOptions options_;
  std::string rule_ = "nesterov";
  std::optional<double> momentum_;
  std::optional<double> eps_;
  std::vector<double> betas_;
  std::vector<std::string> assignments_;
  std::vector<std::string> groups_;
  std::string decayed_ = "weights";
  bool live_statistics_ = false;
  bool bf16_moments_ = false;
};

}  // namespace kiln::cli
