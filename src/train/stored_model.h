// Opening what the user names with --checkpoint or --initial-checkpoint.
#pragma once

#include <filesystem>

#include "train/checkpoint.h"

namespace kiln::train {

struct StoredModel {
  Checkpoint checkpoint;
  ModelCard card;
};

/// `path` is a kiln checkpoint, a run's folder (for its best one), a timm folder, or a bare timm file.
/// The last says nothing of itself, so it is taken to be a `model` with the usual preprocessing.
StoredModel read_stored_model(const std::filesystem::path& path, const std::string& model);

}  // namespace kiln::train
