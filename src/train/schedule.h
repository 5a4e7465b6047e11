#pragma once

#include <cstdint>
#include <string>

namespace kiln::train {

struct ScheduleOptions {
  std::string kind = "cosine";  ///< Or "step" or "constant".
  double warmup_epochs = 0;
  double warmup_lr = 0;
  double min_lr = 0;         ///< Where the cosine ends.
  double decay_epochs = 30;  ///< Between the steps, counted from the start of the run.
  double decay_rate = 0.1;
};

/// The learning rate as a function of the step alone, so a resumed run needs no state for it.
struct Schedule {
  ScheduleOptions options;
  double peak;
  int64_t steps_per_epoch;
  int epochs;

  double operator()(int64_t step) const;
};

}  // namespace kiln::train
