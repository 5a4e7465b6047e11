// The defaults of a classifier that starts from trained weights. docs/fine-tuning.md has the measurements
// behind them.
#pragma once

#include "cli/offers.h"
#include "train/options.h"

namespace kiln::cli {

/// The group points into its owner.
class FineTuningFlags {
 public:
  explicit FineTuningFlags(Offers& offers) : offers_(offers) {}

  FlagGroup group();

  /// Sets the flags of the update and the schedule, so call it before those are resolved.
  train::FineTuningOptions choose_update(const train::TrainOptions& run, Cluster& cluster);
  /// Then sets the batch size and the crop's strength, in their flags and in `run`, and prints every choice.
  void choose_input(train::TrainOptions& run, int64_t images, int ranks);
  /// Whether that will fit the batch size to the data.
  bool chooses_batch() const { return applies_ && !offers_.is_given("batch-size"); }

 private:
  /// That of --lr, or else of --lr-base.
  std::optional<double> given_rate() const;
  void choose_rates(const train::TrainOptions& run, Cluster& cluster);
  void choose_for_adam(double filter_size);
  void choose_for_sgd();
  void freeze_statistics(double head_factor);

  Offers& offers_;
  double head_lr_factor_ = 1;
  std::string statistics_ = "batch";
  bool scratch_defaults_ = false;
  bool applies_ = false;
  bool has_layer_decay_ = false;
};

}  // namespace kiln::cli
