#pragma once

#include "base/stopwatch.h"
#include "train/figures.h"

namespace kiln::train {

/// A line that redraws itself on a terminal, and a plain line every so often anywhere else.
class ProgressBar {
 public:
  ProgressBar(int epochs, int64_t steps_per_epoch, int64_t first_step);

  void show(const Progress& progress, std::span<const Term> terms, double lr);

 private:
  int epochs_;
  int64_t steps_per_epoch_;
  int64_t first_step_;
  bool is_terminal_;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

}  // namespace kiln::train
