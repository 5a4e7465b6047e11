#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/console.h"
#include "data/classes.h"
#include "data/formats/label_checks.h"
#include "data/formats/list_reader.h"
#include "data/formats/list_tags.h"
#include "data/formats/stores.h"
#include "data/text.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

// Collects labels as text, since only the whole list shows whether they are numbers or names.
class LabelColumn {
 public:
  void add(const std::string& label) { values_.push_back(label.empty() ? Labels::kMissing : declare(label)); }

  // Makes it a class, whether or not a row has it.
  int32_t declare(const std::string& label) {
    const auto [entry, is_new] = ids_.try_emplace(label, static_cast<int32_t>(texts_.size()));
    if (is_new) texts_.push_back(label);
    require(std::ssize(texts_) <= kMaxClasses, "the list has more than {} different labels", kMaxClasses);
    return entry->second;
  }

  Labels finish(const fs::path& list) {
    const auto is_number = [](const std::string& text) { return parse_label(text).has_value(); };
    const auto name = std::ranges::find_if_not(texts_, is_number);
    const auto number = std::ranges::find_if(texts_, is_number);
    Labels labels{.values = std::move(values_), .are_written = true};
    if (name != texts_.end()) {
      labels.names = texts_;
      std::ranges::sort(labels.names);
      if (number != texts_.end()) {
        warn_on_first_rank("{}: the label '{}' is not a number, so all labels, such as '{}', count as names",
                           list.string(), excerpt(*name), *number);
      }
    }
    std::vector<int32_t> value_of;
    for (const std::string& text : texts_) {
      const auto rank =
          static_cast<int32_t>(std::ranges::lower_bound(labels.names, text) - labels.names.begin());
      value_of.push_back(labels.names.empty() ? parse_label(text).value_or(0) : rank);
    }
    if (labels.names.empty() && !value_of.empty()) labels.last_number = std::ranges::max(value_of);
    for (int32_t& value : labels.values) value = Labels::is_known(value) ? value_of[value] : value;
    return labels;
  }

 private:
  std::unordered_map<std::string, int32_t> ids_;
  std::vector<std::string> texts_;
  std::vector<int32_t> values_;
};

class ListSplit : public FileSplit {
 public:
  ListSplit(fs::path root, StringTable paths, Labels labels, fs::path list, std::vector<uint32_t> lines)
      : FileSplit(std::move(root), std::move(paths), std::move(labels)),
        list_(std::move(list)),
        lines_(std::move(lines)) {}

  std::string label_origin(int64_t index) const override {
    return fmt::format("{}, line {}", list_.string(), lines_[index]);
  }

 private:
  fs::path list_;
  std::vector<uint32_t> lines_;
};

// Paths are moved to the front of the list's text as it is read, so that they are never in memory twice.
class PathColumn {
 public:
  explicit PathColumn(std::string& text) : text_(text) {}

  void add(const std::string& path, size_t bytes_left) {
    const uint64_t start = paths_.ends.empty() ? 0 : paths_.ends.back();
    // An id that gained its extension may be longer than its line.
    if (is_in_place_ && start + path.size() > text_.size() - bytes_left) {
      paths_.text = text_.substr(0, start);
      is_in_place_ = false;
    }
    if (!is_in_place_) return paths_.push_back(path);
    paths_.ends.push_back(start + path.copy(&text_[start], path.size()));
  }

  StringTable finish() {
    if (is_in_place_) paths_.text = std::move(text_);
    paths_.text.resize(paths_.ends.empty() ? 0 : paths_.ends.back());
    return std::move(paths_);
  }

 private:
  std::string& text_;
  bool is_in_place_ = true;
  StringTable paths_;
};

void for_each_row(ListReader& reader, const fs::path& list, const auto& visit) {
  const auto placed = [&](const Error& error) {
    return fmt::format("{}, line {}: {}", list.string(), reader.lines().number(), error.what());
  };
  try {
    while (const std::optional<ListRow> row = reader.next()) visit(*row);
  } catch (const NoLabelColumn& error) {
    throw NoLabelColumn(placed(error));
  } catch (const Error& error) {
    throw Error(placed(error));
  }
}

// Its first whole lines, or nothing if it is not a file of text.
std::string start_of(const fs::path& list) {
  constexpr uint64_t kBytes = 1 << 16;
  if (std::error_code absent; !fs::is_regular_file(list, absent)) return {};
  const InputFile file(list);
  std::string text;
  file.read(0, std::min(file.size(), kBytes), text);
  if (file.size() > kBytes) text.resize(text.find_last_of("\r\n") + 1);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text.find('\0') == std::string::npos ? text : "";
}

}  // namespace

std::unique_ptr<Split> read_list(const fs::path& list, const ListOptions& options) {
  std::string text = read_text(list);
  require(text.find('\0') == std::string::npos, "{} is not a text file, nor data in a format that kiln reads",
          list.string());
  const ListImages images(list, options);
  ListReader reader(text, list, images, options);
  PathColumn column(text);
  LabelColumn labels;
  std::vector<uint32_t> lines;
  std::map<Role, int64_t> rows_of;
  TaggedRows tagged;
  const auto add = [&](const std::string& path, const std::string& label, uint32_t line) {
    column.add(path, reader.lines().bytes_left());
    labels.add(label);
    lines.push_back(line);
  };
  for_each_row(reader, list, [&](const ListRow& row) {
    if (options.rows != Role::none) ++rows_of[row.split.value_or(Role::none)];
    if (options.rows != Role::none && row.split != options.rows) return;
    const auto line = static_cast<uint32_t>(reader.lines().number());
    if (options.takes == ListOptions::Takes::tags) return tagged.add(row, line, reader.tag_names());
    add(row.path, options.takes == ListOptions::Takes::label ? row.label : "", line);
  });
  for (const TaggedRows::Row& row : tagged.finish(options.known_tags)) {
    if (row.tags.empty()) add(row.path, "", row.line);
    for (const std::string& tag : row.tags) add(row.path, tag, row.line);
  }
  for (const std::string& tag : tagged.columns()) labels.declare(tag);
  if (!tagged.columns().empty())
    console::info("{}: each of {} columns marks a tag: {}", list.string(), tagged.columns().size(),
                  excerpt(fmt::to_string(fmt::join(tagged.columns(), ", "))));
  StringTable paths = column.finish();
  require(
      paths.size() > 0,
      "{}: no line names an image file; a list has lines such as 'cats/1.jpg 0', and --image-root says where "
      "they start from",
      list.string());
  for (const auto& [number, title] : reader.titles())
    console::info("{}, line {}: taken as a header: {}", list.string(), number, excerpt(title));
  const int64_t unused = rows_of[Role::none] + (rows_of[Role::validation] > 0 ? rows_of[Role::test] : 0);
  if (unused > 0)
    warn_on_first_rank("{}: left out {} row(s) of splits other than training and validation", list.string(),
                       unused);

  const std::optional<fs::path> root = images.choose_root(paths);
  if (!root) {
    fail("{}: its images, such as {} on line {}, do not exist; if they are elsewhere, set --image-root",
         list.string(), excerpt((images.first_root() / paths[0]).native()), lines[0]);
  }
  auto split =
      std::make_unique<ListSplit>(*root, std::move(paths), labels.finish(list), list, std::move(lines));
  if (!options.as_is && options.takes == ListOptions::Takes::label) refuse_conflicting_rows(*split);
  return split;
}

bool labels_images(const fs::path& list, const ListOptions& options) {
  constexpr int kRowsTried = 10;
  const std::string text = naming(list, [&] { return start_of(list); });
  const ListImages images(list, options);
  ListReader reader(text, list, images, options);
  try {
    for (int i = 0; i < kRowsTried; ++i) {
      const std::optional<ListRow> row = reader.next();
      if (!row) break;
      if (images.exists(row->path)) return !row->label.empty() || options.takes == ListOptions::Takes::tags;
    }
    return false;
  } catch (const Error&) {
    // A table with a fault is refused for it when it is read. Prose that mentions an image is no list.
    return reader.has_rows() &&
           (extension_of(list.native()) != ".txt" || is_label_list_name(list.filename().native()));
  }
}

std::set<Role> splits_in_list(const fs::path& list, const ListOptions& options) {
  std::string text = naming(list, [&] { return start_of(list); });
  const ListImages images(list, options);
  try {
    if (!ListReader(text, list, images, options).next().value_or(ListRow{}).split) return {};
  } catch (const Error&) {
    return {};  // Reading the list reports it.
  }
  text = read_text(list);
  ListReader reader(text, list, images, options);
  std::set<Role> splits;
  for_each_row(reader, list, [&](const ListRow& row) { splits.insert(row.split.value_or(Role::none)); });
  splits.erase(Role::none);
  return splits;
}

}  // namespace kiln::data
