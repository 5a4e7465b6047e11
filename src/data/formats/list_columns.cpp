#include "data/formats/list_columns.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "data/formats/list_tags.h"
#include "data/text.h"

namespace kiln::data {
namespace {

constexpr size_t kNone = std::string_view::npos;

// In order of preference, and as `column_name` gives them.
constexpr std::array<std::string_view, 10> kLabelColumns{"label",     "labels",    "class",  "classname",
                                                         "labelname", "category",  "target", "classid",
                                                         "labelid",   "classindex"};

std::string column_name(std::string_view cell) {
  std::string name = lowercase(cell);
  std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return name;
}

bool is_free_text(std::string_view name) {
  return is_one_of(name, {"text", "caption", "prompt", "description"});
}

bool is_about_files(std::string_view name) {
  return name == "id" || std::ranges::any_of(std::array{"file", "image", "img", "path", "name"},
                                             [&](const char* word) { return name.find(word) != kNone; });
}

}  // namespace

bool has_named_label(std::string_view text) {
  const auto is_label = [](std::string_view cell) {
    return std::ranges::count(kLabelColumns, column_name(cell)) > 0;
  };
  Lines lines(text);
  while (const std::optional<std::string_view> line = lines.next()) {
    const bool is_row = mentions_image(*line);
    if (is_row && !trim(*line).starts_with('{')) break;
    if (std::ranges::any_of(parts_of(*line, "\t;,|\""), is_label)) return true;
    if (is_row) break;
  }
  return false;
}

ListColumns::ListColumns(const Cells& header, const Cells& cells, const IsId& is_id,
                         const ListOptions& options)
    : names_(header.size()), path_(std::ranges::find_if(cells, has_image_extension) - cells.begin()) {
  std::ranges::transform(header, names_.begin(), column_name);
  const auto column = [&](std::string_view name) -> std::optional<size_t> {
    const size_t found = std::ranges::find(names_, name) - names_.begin();
    return found < names_.size() && found != path_ ? std::optional(found) : std::nullopt;
  };
  if (path_ == cells.size()) path_ = kNone;
  if (!options.label_column.empty()) label_ = column(column_name(options.label_column));
  for (const std::string_view name : kLabelColumns) {
    if (!label_ && options.label_column.empty()) label_ = column(name);
  }
  for (const char* name : {"tags", "tag", "classes"}) {
    if (!label_ && options.label_column.empty() && options.takes == ListOptions::Takes::tags)
      label_ = column(name);
  }
  // As often a coordinate as a label.
  if (!label_ && options.label_column.empty() && options.as_is) label_ = column("y");

  // A row's number may be some image's id too, so a column that is named for files comes first.
  for (const bool must_be_named : {true, false}) {
    for (size_t i = 0; i < cells.size() && !has_path(); ++i) {
      const bool is_candidate = must_be_named ? is_about_files(names_[i]) : !names_[i].empty();
      if (is_candidate && label_ != i && is_id(cells[i])) path_ = i;
    }
  }
  for (const char* name : {"split", "set", "subset", "dataset", "partition", "phase"}) {
    const std::optional<size_t> found = column(name);
    if (!split_ && found && found != label_ && *found < cells.size() &&
        split_name(cells[*found]).role != Role::none)
      split_ = found;
  }
}

std::vector<size_t> ListColumns::remaining_columns(bool as_is) const {
  std::vector<size_t> remaining;
  for (size_t i = 0; i < names_.size(); ++i) {
    const bool has_other_job = i == path_ || split_ == i || is_one_of(names_[i], {"", "id", "index"}) ||
                               (!as_is && is_free_text(names_[i]));
    if (!has_other_job) remaining.push_back(i);
  }
  return remaining;
}

bool ListColumns::choose_tag_columns(const Cells& header, const Cells& cells, const ListOptions& options) {
  if (options.takes != ListOptions::Takes::tags) return false;
  const auto is_marked = [&](size_t i) {
    return i < cells.size() && !cells[i].empty() && parse_mark(cells[i]).has_value();
  };
  std::vector<size_t> columns;
  if (options.label_column.empty()) {
    std::vector<std::pair<size_t, std::string>> others;
    for (const size_t i : remaining_columns(true)) {
      if (is_one_of(names_[i], {"isvalid", "isval", "istrain", "istest"}) ||
          (is_free_text(names_[i]) && !is_marked(i)))
        continue;
      if (i >= cells.size() || parse_mark(cells[i]).has_value()) {
        columns.push_back(i);
      } else {
        others.emplace_back(i, header[i]);
      }
    }
    if (label_ && is_marked(*label_) && std::ranges::count_if(columns, is_marked) > 1) {
      fail(
          "the column '{0}' may hold the tags, or be one of them; add --label-column '{0}', or name the "
          "column of each tag, as in --label-column A,B",
          excerpt(header[*label_]));
    }
    if (label_ || columns.size() < 2) return false;
    passed_over_ = std::move(others);
  } else {
    if (label_) return false;
    for (const std::string_view name : parts_of(options.label_column, ",")) {
      columns.push_back(std::ranges::find(names_, column_name(name)) - names_.begin());
      if (columns.back() == names_.size()) return false;
    }
  }
  for (const size_t column : columns) tag_names_.push_back(header[column]);
  tag_columns_ = std::move(columns);
  return true;
}

void ListColumns::choose_remaining_column(const Cells& header, const Cells& cells, bool as_is) {
  const std::vector<size_t> remaining = remaining_columns(as_is);
  if (remaining.size() > 1) {
    throw NoLabelColumn(fmt::format(
        "no column of the header '{}' is called 'label' or 'class'; name it, as in --label-column '{}'. "
        "For a column of 0 and 1 for each class, add --multi-label",
        excerpt(fmt::to_string(fmt::join(header, ","))), excerpt(header[remaining.back()])));
  }
  if (remaining.empty()) return;
  label_ = remaining[0];
  // It may as well be a width or an age.
  if (!as_is && names_.size() > 2 && remaining[0] < cells.size() && parse_label(cells[remaining[0]])) {
    throw NoLabelColumn(
        fmt::format("no column of the header '{0}' is called 'label' or 'class'; if the numbers in '{1}' are "
                    "the labels, add --label-column '{1}'",
                    excerpt(fmt::to_string(fmt::join(header, ","))), excerpt(header[remaining[0]])));
  }
}

std::optional<ListColumns> ListColumns::find(std::string_view header, std::string_view first_row,
                                             const IsId& is_id, const ListOptions& options) {
  for (const char separator : {'\t', ';', ',', '|', ' '}) {
    const Cells names = cells_of(header, separator).value_or(Cells{});
    const Cells cells = cells_of(first_row, separator).value_or(Cells{});
    if (names.size() < std::max<size_t>(cells.size(), 2)) continue;
    ListColumns columns(names, cells, is_id, options);
    columns.separator_ = separator;
    if (!columns.has_path()) continue;
    if (separator == ' ') {
      // Paths, labels and titles hold spaces too, so the header must fit the row word for word.
      const bool fits = !options.as_is && names.size() == cells.size() &&
                        is_about_files(columns.names_[columns.path_]) &&
                        (columns.path_ == 0 ? names.size() > 2 : !is_about_files(columns.names_[0]));
      if (!fits) continue;
    }
    if (options.takes == ListOptions::Takes::paths || columns.choose_tag_columns(names, cells, options) ||
        columns.label_)
      return columns;
    require(options.label_column.empty(), "the header '{}' has no column '{}', which --label-column asks for",
            excerpt(header), options.label_column);
    const auto filled = std::ranges::count_if(cells, [](const std::string& cell) { return !cell.empty(); });
    const bool has_no_label =
        !options.as_is && (columns.split_ || std::ranges::any_of(columns.names_, is_free_text));
    if (!has_no_label && filled <= 2 && (filled == 1 || columns.path_ + 1 < cells.size()))
      return std::nullopt;
    columns.choose_remaining_column(names, cells, options.as_is);
    return columns;
  }
  return std::nullopt;
}

ListColumns ListColumns::of_record(const Cells& keys, const Cells& values, const IsId& is_id,
                                   const ListOptions& options) {
  ListColumns columns(keys, values, is_id, options);
  require(columns.has_path(), "no value names an image file");
  if (options.takes == ListOptions::Takes::paths || columns.choose_tag_columns(keys, values, options))
    return columns;
  require(columns.label_ || options.label_column.empty(), "it has no '{}', which --label-column asks for",
          options.label_column);
  if (!columns.label_) columns.choose_remaining_column(keys, values, options.as_is);
  return columns;
}

ListRow ListColumns::split(std::string_view line) const {
  std::optional<Cells> cells = cells_of(line, separator_);
  require(cells && std::ranges::count(line, '"') % 2 == 0,
          "a quote is not closed at the end of its field; a field may not span lines");
  require(separator_ == ' ' ? cells->size() == names_.size() : cells->size() <= names_.size(),
          "it has {} fields and the header {}; quote a field that holds '{}'", cells->size(), names_.size(),
          separator_);
  return pick(std::move(*cells));
}

ListRow ListColumns::pick(Cells cells) const {
  cells.resize(names_.size());
  ListRow row{std::move(cells[path_])};
  if (label_) row.label = std::move(cells[*label_]);
  for (int tag = 0; tag < std::ssize(tag_columns_); ++tag) {
    const std::string& cell = cells[tag_columns_[tag]];
    const std::optional<bool> is_set = parse_mark(cell);
    if (!is_set) {
      fail(
          "'{}' in the column '{}' is neither 0 nor 1; if that column is no tag, name those that are, as in "
          "--label-column A,B",
          excerpt(cell), excerpt(tag_names_[tag]));
    }
    if (*is_set) row.marks.push_back(tag);
  }
  for (const auto& [column, name] : passed_over_) {
    if (parse_mark(cells[column]) != true) continue;
    fail(
        "the column '{}' marks a tag here, but is neither 0 nor 1 in the first row; mend that, or name the "
        "columns "
        "of tags, as in --label-column A,B",
        excerpt(name));
  }
  if (split_) row.split = split_name(cells[*split_]).role;
  return row;
}

}  // namespace kiln::data
