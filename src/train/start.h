// Where a run begins: a checkpoint, someone else's weights, or random ones. Every rank calls these together.
#pragma once

#include "kiln/dataset.h"
#include "step/training_state.h"
#include "train/options.h"
#include "train/run_folder.h"

namespace kiln::train {

/// The weights that earned a resumed run its best score.
struct StoredBest {
  std::vector<float> weights;
  LogRow row;  ///< Of their epoch.
};

struct StartingPoint {
  Snapshot state;
  Progress progress;
  std::optional<StoredBest> best = {};
  uint64_t scored_on = 0;  ///< What `Progress::scored_on` is for this command's validation.
};

/// What a command takes from the run that it continues.
struct StoredRun {
  Settings settings;
  ModelDescription description;
};

/// Nothing for a fresh start. It only reads.
std::optional<StoredRun> stored_run(const std::string& output, const std::string& resume, Cluster& cluster);

/// The description of --initial-checkpoint, whose preprocessing a new run takes.
std::optional<ModelDescription> inherited_description(const TrainOptions& options, Cluster& cluster);

/// `folder` is null except on rank 0.
StartingPoint find_starting_point(const TrainOptions& options, const data::Dataset& dataset,
                                  uint64_t data_fingerprint, RunFolder* folder, Cluster& cluster);

}  // namespace kiln::train
