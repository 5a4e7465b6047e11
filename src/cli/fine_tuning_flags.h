// The defaults of a classifier that starts from trained weights. docs/fine-tuning.md has the measurements
// behind them.
#pragma once

#include "cli/command.h"
#include "train/options.h"

namespace kiln::cli {

/// Gives values to the flags of `kiln train` that came from nowhere else, so they are recorded like any
/// other. The groups point into their owner.
class FineTuningFlags {
 public:
  FlagGroup group();
  /// `groups`, which must be all of the command's, and whose flags this may then set.
  std::vector<FlagGroup> watched(std::vector<FlagGroup> groups);

  /// Sets the flags of the update and the schedule, so call it before those are resolved.
  train::FineTuningOptions choose_update(const train::TrainOptions& run, Cluster& cluster);
  /// Then sets the batch size and the crop's strength, in their flags and in `run`, and prints every choice.
  void choose_input(train::TrainOptions& run, int64_t images, int ranks);

 private:
  bool is_given(const std::string& key) const { return *flags_.at(key).origin != Flag::Origin::nowhere; }
  template <class T>
  const T& value_of(const std::string& key) const {
    return *std::get<T*>(flags_.at(key).target);
  }
  /// Unless the flag was given. Returns whether it took the value.
  bool offer(const std::string& key, const std::string& json);
  /// That of --lr, or else of --lr-base.
  std::optional<double> given_rate() const;
  void choose_rates(const train::TrainOptions& run, Cluster& cluster);
  void choose_for_adam(double filter_size);
  void choose_for_sgd();
  void freeze_statistics(double head_factor);

  double head_lr_factor_ = 1;
  std::string statistics_ = "batch";
  bool scratch_defaults_ = false;

  std::map<std::string, Flag> flags_;
  std::map<std::string, Flag::Origin> origins_;
  bool applies_ = false;
  std::string chosen_;  ///< As on a command line.
};

}  // namespace kiln::cli
