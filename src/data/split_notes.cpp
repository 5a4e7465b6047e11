#include "data/split_notes.h"

#include <algorithm>

#include "data/warn.h"

namespace kiln::data {

namespace fs = std::filesystem;

void note_validation(const ChosenSplit& train, const std::optional<ChosenSplit>& validation, bool holds_out) {
  if (!validation) return;
  std::error_code absent;
  if (fs::equivalent(train.path, validation->path, absent) && train.role == validation->role) {
    warn_on_first_rank("the validation data, {}, are the training images, so their score is too good",
                       train.path.string());
  } else if (validation->role == Role::test && !holds_out) {
    console::info(
        "Note: the test set, {}, is the validation data. It chooses the best epoch, so that score is not an "
        "independent test",
        validation->path.string());
  }
}

void note_scored(const ChosenSplit& scored) {
  if (scored.role == Role::train) {
    warn_on_first_rank("scoring the training images, {}; new images will score lower", scored.path.string());
  } else if (scored.role == Role::none) {
    console::info("Note: {} has no validation split, so all of it is scored, with any training images in it",
                  scored.path.string());
  }
}

void note_left_out(const std::vector<fs::path>& paths) {
  constexpr size_t kShown = 12;
  std::vector<std::string> names;
  names.reserve(paths.size());
  std::error_code absent;
  for (const fs::path& path : paths) names.push_back(fs::is_directory(path, absent) ? path / "" : path);
  if (names.empty()) return;
  const auto is_folder = [](const std::string& name) { return name.ends_with('/'); };
  std::stable_partition(names.begin(), names.end(), is_folder);
  std::string text = names[0];
  for (size_t i = 1; i < std::min(names.size(), kShown); ++i) text += ", " + names[i];
  if (names.size() > kShown) text += fmt::format(" and {} more", names.size() - kShown);
  if (is_folder(names[0])) return warn_on_first_rank("left out {}", text);
  console::info("Note: left out {}", text);
}

}  // namespace kiln::data
