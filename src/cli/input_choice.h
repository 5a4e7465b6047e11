// How a run's images reach its model: from the flags, the weights that it starts from, and the data itself.
#pragma once

#include <optional>
#include <string>

#include "cli/model_flags.h"
#include "data/survey.h"
#include "runtime/cluster.h"

namespace kiln::cli {

/// Changes those of the `defaults` that would hide what the surveyed images show, and says so. It leaves
/// alone what a flag decides; the caller lays the flags over the result.
data::Preprocessing suited_to(const data::Survey& survey, data::Preprocessing defaults, const Task& task,
                              const PreprocessingFlags& preprocessing, const AugmentationFlags& augmentation);

struct RunInput {
  const Model& model;
  const Task& task;
  std::string task_name;
  const data::Dataset& dataset;
  const DescriptionFlags& flags;
  const AugmentationFlags& augmentation;
  int workers = 0;
  std::optional<ModelDescription> inherited = {};  ///< Of --initial-checkpoint.
  /// Of the run that is being resumed. Neither the data nor `inherited` changes it; a flag can.
  std::optional<ModelDescription> resumed = {};
};

/// Every rank calls this together, and gets the same description.
ModelDescription choose_description(const RunInput& run, Cluster& cluster);

}  // namespace kiln::cli
