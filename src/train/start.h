#pragma once

#include "train/checkpoint.h"
#include "train/options.h"
#include "train/run_folder.h"

namespace kiln::train {

struct StartingPoint {
  LearnerState state;
  Progress progress;
};

/// Fresh weights, --initial-checkpoint, or a checkpoint to resume from. Only rank 0 has a `folder` and
/// reads files; every rank gets what it found.
StartingPoint find_starting_point(const TrainOptions& options, uint64_t data_fingerprint,
                                  const RunFolder* folder, Cluster& cluster);

}  // namespace kiln::train
