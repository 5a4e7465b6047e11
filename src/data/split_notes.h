// What a user must know about the splits that were chosen, in the same words for every task.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "data/roles.h"

namespace kiln::data {

struct ChosenSplit {
  std::filesystem::path path;
  Role role = Role::none;
};

/// Says so if the validation data is the test set or the training set. With
/// `holds_out` it is only the test, so that only the last is a mistake.
void note_validation(const ChosenSplit& train, const std::optional<ChosenSplit>& validation, bool holds_out);

/// Says so if an evaluation scores images that are, or may be, those of training.
void note_scored(const ChosenSplit& scored);

/// Names the first few, and counts the rest.
void note_left_out(const std::vector<std::filesystem::path>& paths);

}  // namespace kiln::data
