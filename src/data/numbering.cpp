#include "data/numbering.h"

#include <algorithm>
#include <unordered_map>

#include "base/file.h"
#include "data/classes.h"
#include "data/files.h"
#include "data/formats/list_reader.h"
#include "data/formats/stores.h"
#include "data/text.h"
#include "data/timm_order.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

// The name of each number from `first`, if every image lies in a folder that is called one of `names`, and
// folders and numbers go one to one. Otherwise empty.
Classes legend_from_folders(const Split* split, int first, const Classes& names) {
  const auto* list = dynamic_cast<const FileSplit*>(split);
  if (list == nullptr || !list->labels().names.empty()) return {};
  std::unordered_map<std::string, int32_t> number_of;
  for (const std::string& name : names) number_of[composed(name)] = -1;
  Classes legend;
  for (int64_t i = 0; i < list->size(); ++i) {
    if (!Labels::is_known(list->label(i))) return {};
    const int32_t number = list->label(i) - first;
    auto folder = number_of.end();
    const std::string_view path = list->path(i);
    for (const std::string_view part : parts_of(path.substr(0, path.rfind('/') + 1), "/")) {
      if (const auto found = number_of.find(composed(part)); found != number_of.end()) folder = found;
    }
    if (folder == number_of.end() || number < 0 || number >= kMaxClasses) return {};
    if (folder->second == number) continue;
    legend.resize(std::max<size_t>(legend.size(), number + 1));
    if (folder->second >= 0 || !legend[number].empty()) return {};
    folder->second = number;
    legend[number] = folder->first;
  }
  return legend;
}

// The text of the rows is enough, wherever their images are.
Classes legend_from_rows(const fs::path& list, const Classes& names, const DatasetOptions& options) {
  const ListOptions literally{.label_column = options.label_column, .as_is = true};
  const std::string text = read_text(list);
  const ListImages images(list, literally);
  ListReader reader(text, list, images, literally);
  StringTable paths;
  Labels labels;
  while (const std::optional<ListRow> row = reader.next()) {
    const std::optional<int32_t> number = parse_label(row->label);
    if (!number) return {};
    paths.push_back(row->path);
    labels.values.push_back(*number);
  }
  const FileSplit rows(list.parent_path(), std::move(paths), std::move(labels));
  return legend_from_folders(&rows, options.label_offset.value_or(0), names);
}

// Empty unless it is named for training.
std::optional<Fit> fit_as_training_list(const fs::path& file) {
  const SplitName name = split_name(file.stem().native());
  return name.role == Role::train ? std::optional(name.fit) : std::nullopt;
}

Classes legend_in(const fs::path& file, const Classes& names, const DatasetOptions& options) {
  const std::string name = file.filename();
  try {
    if (is_one_of(name, {kShardClassFile, "synsets.txt", "synset_words.txt"})) {
      Classes legend = read_class_map(file, names);
      Classes sorted = legend;
      std::ranges::sort(sorted);
      const auto is_there = [&](const std::string& own) { return std::ranges::binary_search(sorted, own); };
      return std::ranges::all_of(names, is_there) ? legend : Classes();
    }
    return fit_as_training_list(file) ? legend_from_rows(file, names, options) : Classes();
  } catch (const Error&) {
    return {};  // Nobody asked for this file to be read.
  }
}

// A training list comes before a class file.
Classes legend_near(const Location& location, const Classes& names, const DatasetOptions& options) {
  const fs::path folder = (fs::absolute(location.paths[0]) / "..").lexically_normal();
  Paths files;
  for (const fs::path& place : {folder, folder / "meta"}) {
    std::error_code error;
    for (fs::directory_iterator entry(place, error); !error && entry != end(entry); entry.increment(error)) {
      if (is_list_name(entry->path().native())) files.push_back(entry->path());
    }
  }
  std::ranges::sort(files, std::greater(),
                    [](const fs::path& file) { return std::pair(fit_as_training_list(file), file); });
  for (const fs::path& file : files) {
    Classes legend = legend_in(file, names, options);
    if (legend.empty()) continue;
    console::info("Note: class numbers and names are matched through {}", file.string());
    return legend;
  }
  return {};
}

bool is_number(const std::string& name) { return parse_label(name).has_value(); }

}  // namespace

void match_to_classes(Split& split, const Location& location, const Classes& classes, const Split* training,
                      const DatasetOptions& options) {
  Labels& labels = split.labels();
  const bool is_settled = options.as_is || !options.class_file.empty() || !labels.legend.empty() ||
                          std::ranges::none_of(labels.values, Labels::is_known);
  if (!is_settled && labels.names.empty() && !are_numbered(classes)) {
    const int first = options.label_offset.value_or(labels.first_number);
    labels.legend = legend_from_folders(&split, first, classes);
    if (labels.legend.empty()) labels.legend = legend_near(location, classes, options);
    if (labels.legend.empty() && !std::ranges::all_of(classes, is_number)) {
      warn_on_first_rank(
          "{} numbers its classes, so {} is taken as '{}' and {} as '{}'; --class-map names them",
          location.paths[0].string(), first, classes.front(), first + std::ssize(classes) - 1,
          classes.back());
    }
  } else if (!is_settled && are_numbered(classes) && !std::ranges::all_of(labels.names, is_number)) {
    Classes legend = legend_from_folders(training, 0, labels.names);
    if (legend.empty()) legend = legend_near(location, labels.names, options);
    if (!legend.empty() && legend.size() <= classes.size())
      return assign_classes(split, legend, std::nullopt);
    if (labels.names.size() != classes.size()) drop_empty_classes(labels);
  }
  const bool takes_timms_order = options.timm_order && training == nullptr && options.class_file.empty() &&
                                 are_numbered(classes) && labels.names.size() == classes.size();
  assign_classes(split, takes_timms_order ? in_timm_order(labels.names) : classes, options.label_offset);
}

}  // namespace kiln::data
