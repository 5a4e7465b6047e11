#pragma once

#include "train/checkpoint.h"
#include "train/options.h"
#include "train/run_folder.h"

namespace kiln::train {

struct StartingPoint {
  LearnerState state;
  Progress progress;
};

/// The card of --initial-checkpoint, if there is one: the defaults for a run that starts from it.
/// Rank 0 reads it for all.
std::optional<ModelCard> inherited_card(const TrainOptions& options, Cluster& cluster);

/// Fresh weights, --initial-checkpoint, or a checkpoint to resume from. Only rank 0 has a `folder` and
/// reads files; every rank gets what it found.
StartingPoint find_starting_point(const TrainOptions& options, uint64_t data_fingerprint,
                                  const RunFolder* folder, Cluster& cluster);

}  // namespace kiln::train
