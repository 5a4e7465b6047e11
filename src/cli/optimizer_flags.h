#pragma once

#include "cli/given_flags.h"
#include "step/update_options.h"
#include "train/settings.h"

namespace kiln::cli {

/// The flags of the update, for every command that compiles one. The group points into its owner.
class OptimizerFlags {
 public:
  OptimizerFlags() : OptimizerFlags(0) {}
  explicit OptimizerFlags(float average_decay) : options_{.average_decay = average_decay} {}

  FlagGroup group();
  /// All but the loss scale, which depends on the precision. Also fills in the flags that were left to
  /// the rule, so call this before recording the flags.
  UpdateOptions resolve();

  /// A given --opt-kwargs adds to those of a stored run, and does not replace them all.
  void keep_hyperparameters_of(const train::Settings& stored);

 private:
  UpdateRule resolve_rule();
  void warn_of_idle_flags(const UpdateOptions& options) const;

  GivenFlags given_;
  UpdateOptions options_;
  std::string rule_ = "nesterov";
  std::optional<double> weight_decay_;
  std::optional<double> max_norm_;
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
