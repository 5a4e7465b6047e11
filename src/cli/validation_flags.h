#pragma once

#include "cli/offers.h"
#include "data/subset.h"
#include "train/options.h"

namespace kiln::cli {

std::vector<Flag> split_flags(data::SplitOptions& options);

/// What a run validates on, and by which score. The flags point into this object.
class ValidationFlags {
 public:
  explicit ValidationFlags(Offers& offers) : offers_(offers) {}

  std::vector<Flag> flags() { return split_flags(split_); }
  /// Whether --val-fraction asks for a split.
  bool holds_out() const { return split_.share > 0; }

  /// Holds out what that flag asks for. A new run with neither the flag nor validation data takes a share of
  /// its own, if `fewest` images then remain to train on.
  void split(data::Dataset& dataset, const Task& task, bool is_new, int64_t fewest);
  /// Gives a new run on skewed data a score that does not reward guessing the largest class.
  void choose_metric(const data::Dataset& dataset, const Task& task);

 private:
  void split_by_default(data::Dataset& dataset, int64_t fewest);

  Offers& offers_;
  data::SplitOptions split_;
};

}  // namespace kiln::cli
