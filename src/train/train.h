#pragma once

#include "data/classes.h"
#include "kiln/dataset.h"
#include "step/execution.h"
#include "train/options.h"
#include "train/stop.h"

namespace kiln::train {

/// From `train`, for a run whose loss or weights have blown up.
class Diverged : public Error {
 public:
  using Error::Error;
};

/// Trains to the last epoch or until asked to stop, resuming what the output folder holds.
/// Every rank calls this together.
void train(TrainOptions options, const data::Dataset& dataset, const Execution& execution,
           const StopRequest& stop);

}  // namespace kiln::train
