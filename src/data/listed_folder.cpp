#include "data/listed_folder.h"

#include <algorithm>
#include <map>

#include "base/check.h"
#include "base/file.h"
#include "data/files.h"
#include "data/formats/list_columns.h"
#include "data/text.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

// Empty if the list has the folders' images, each under its folder's name or under one number for each
// folder.
std::string disagreement(const Split& list, const Split& folders, const fs::path& root) {
  const std::string prefix = normal_path(root) + '/';
  const Classes& names = list.labels().names;
  std::map<std::string, int32_t> label_of;
  std::map<int32_t, std::string> folder_of;
  for (int64_t i = 0; i < list.size(); ++i) {
    const std::string path = normal_path(list.name(i));
    const size_t slash = path.find('/', prefix.size());
    if (!path.starts_with(prefix) || slash == std::string::npos)
      return fmt::format("{} is in no class folder", list.name(i));
    const std::string folder = composed(path.substr(prefix.size(), slash - prefix.size()));
    const int32_t label = list.label(i);
    const bool agrees = names.empty() || !Labels::is_known(label)
                            ? label_of.try_emplace(folder, label).first->second == label &&
                                  folder_of.try_emplace(label, folder).first->second == folder
                            : composed(names[label]) == folder;
    if (!agrees) return fmt::format("{} puts {} in another class", list.label_origin(i), list.name(i));
  }
  if (list.size() == folders.size()) return {};
  return fmt::format("the list has {} images and the folders {}", list.size(), folders.size());
}

// The flags that read `list` in the place of the folders at `location`, and keep the other split.
std::string flags_for_list(const fs::path& list, const Location& location, const DatasetOptions& options) {
  const Layout layout = find_layout(options.data, options);
  if (layout.main.paths != location.paths)
    return fmt::format("--data {} --val-data {}", options.data, list.string());
  const std::string validation =
      options.val_data.empty() && layout.validation ? layout.validation->paths[0].string() : options.val_data;
  return fmt::format("--data {}{}{}", list.string(), validation.empty() ? "" : " --val-data ", validation);
}

}  // namespace

std::unique_ptr<Split> read_listed_folder(const Location& location, const DatasetOptions& options,
                                          const Cache& cache) {
  const fs::path& root = location.paths[0];
  std::unique_ptr<Split> folders = read_folder(root, cache);
  for (const fs::path& path : location.lists) {
    const bool overrules = path.stem() == "metadata";
    std::unique_ptr<Split> list;
    try {
      list = read_list(path, list_options(options));
    } catch (const Error& error) {
      if (overrules && dynamic_cast<const NoLabelColumn*>(&error) == nullptr) throw;
      warn_on_first_rank("the classes are the folders of {}; left out {}", root.string(), error.what());
      continue;
    }
    if (std::ranges::none_of(list->labels().values, Labels::is_known)) {
      console::info("Note: left out {}, which has no labels", path.string());
      continue;
    }
    const std::string difference = disagreement(*list, *folders, root);
    if (difference.empty()) continue;
    if (!overrules) {
      fail(
          "{} and the class folders of {} disagree: {}. For the list's labels use {}; for the folders' use "
          "--data {}{}{} --data-as-is",
          path.string(), root.string(), difference, flags_for_list(path, location, options), options.data,
          options.val_data.empty() ? "" : " --val-data ", options.val_data);
    }
    if (options.label_column.empty() && !has_named_label(read_text(path))) {
      warn_on_first_rank(
          "the classes are the folders of {}; left out {}, which has no column called 'label' or 'class'; "
          "--label-column names another",
          root.string(), path.string());
      continue;
    }
    console::info(
        "Note: the labels are those of {}, for {} of {} images; --data-as-is takes the folders' names",
        path.string(), list->size(), folders->size());
    return list;
  }
  return folders;
}

}  // namespace kiln::data
