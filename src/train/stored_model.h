// Which weights a path means, for --checkpoint and --initial-checkpoint alike.
#pragma once

#include <filesystem>

#include "train/checkpoint.h"
#include "train/description.h"

namespace kiln::train {

/// In the metadata of a run's best checkpoint, so that it stays known as one under another name.
inline constexpr const char* kBestMark = "kiln.best";

/// `usual` is the EMA in a best checkpoint that the EMA's score chose, and otherwise the live weights.
enum class WhichWeights { usual, live, average };

struct StoredModel {
  Checkpoint checkpoint;  ///< The chosen weights are its live ones, under the model's own names.
  ModelDescription description;
  std::string origin;  ///< "the EMA in runs/a/best.safetensors, after 7 epoch(s)"
  bool is_from_timm;   ///< Whether anyone but kiln wrote the weights.
};

/// `path` is a kiln checkpoint, a run's folder (for its best one), a timm folder, or a bare timm file.
/// The last says nothing of itself, so it is taken to be a `model` with the usual preprocessing.
StoredModel read_stored_model(const std::filesystem::path& path, const std::string& model,
                              WhichWeights which = WhichWeights::usual);

/// Whether the last epoch of `progress` was judged by the EMA's score.
bool is_scored_by_average(const Progress& progress);

}  // namespace kiln::train
