#pragma once

#include "cli/given_flags.h"
#include "kiln/update_rule.h"
#include "train/schedule.h"

namespace kiln::cli {

/// The flags of the learning rate. The group points into its owner.
class ScheduleFlags {
 public:
  FlagGroup group();
  /// Also fills in the flags that were left to the rule, so call this before recording the flags. Throws
  /// UsageError.
  train::ScheduleOptions resolve(const UpdateRule& rule, int epochs);
  /// The length of a run that was given `--epochs`.
  int run_epochs(int epochs) const;

 private:
  int cooldown_epochs() const;
  void check() const;
  void warn_of_idle_flags() const;
  void take_defaults(const RuleDefaults& rule);

  GivenFlags given_;
  train::ScheduleOptions options_{.kind = ""};
  std::optional<double> lr_base_;
  std::string lr_base_scale_;
  std::optional<double> power_;
  std::optional<double> decay_rate_;
};

}  // namespace kiln::cli
