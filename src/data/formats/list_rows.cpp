#include "data/formats/list_rows.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/check.h"
#include "data/text.h"

namespace kiln::data {
namespace {

constexpr size_t kNone = std::string_view::npos;
// Unlike a space, these are seldom part of a name.
constexpr std::string_view kColumnSeparators = "\t;,|";

// In order of preference, and as `column_name` gives them.
constexpr std::array<std::string_view, 11> kLabelColumns{"label",     "labels",     "class",  "classname",
                                                         "labelname", "category",   "target", "classid",
                                                         "labelid",   "classindex", "y"};

std::string column_name(std::string_view cell) {
  std::string name = lowercase(cell);
  std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return name;
}

std::string unquote(std::string_view& text) {
  std::optional<std::string> field = take_quoted(text);
  if (!field) fail("a quote is not closed");
  return std::move(*field);
}

// Just past the last image extension that a separator, a quote or the line's end follows.
size_t end_of_image_name(std::string_view line) {
  constexpr size_t kLongestExtension = 5;
  for (size_t dot = line.rfind('.'); dot != kNone && dot > 0; dot = line.rfind('.', dot - 1)) {
    const std::string_view tail = line.substr(dot, kLongestExtension + 1);
    const std::string_view extension =
        tail.substr(0, std::min(tail.find_first_of(kListSeparators), tail.find('"')));
    if (has_image_extension(extension)) return dot + extension.size();
  }
  return kNone;
}

// `rest` is what follows the path, separator included.
std::string label_in(std::string_view rest) {
  std::string_view label = trim(rest, kListSeparators);
  const std::string_view gap = rest.substr(0, rest.find_first_not_of(kListSeparators));
  std::string result(label);
  bool has_more = false;
  if (label.starts_with('"')) {
    result = trim(unquote(label));
    has_more = !trim(label, "\t;,| \"").empty();
  } else if (const size_t separator = gap.find_first_of(kColumnSeparators); separator != kNone) {
    has_more = label.find(gap[separator]) != kNone;
  } else if (const size_t end = label.find_first_of(kListSeparators); end != kNone) {
    has_more = parse_label(label.substr(0, end)).has_value();
  }
  require(
      !has_more,
      "more than a label follows the path; quote the label, or add a header that calls its column 'label'");
  return result;
}

std::vector<std::string> split_cells(std::string_view line, char separator) {
  std::vector<std::string> cells;
  while (true) {
    line = trim(line, " ");
    std::string cell = line.starts_with('"') ? take_quoted(line).value_or("") : "";
    const size_t end = line.find(separator);
    cells.emplace_back(trim(cell.append(line.substr(0, end))));
    if (end == kNone) return cells;
    line.remove_prefix(end + 1);
  }
}

// Spreadsheets add empty cells at the end.
size_t used_count(const std::vector<std::string>& cells) {
  size_t count = cells.size();
  while (count > 0 && cells[count - 1].empty()) --count;
  return count;
}

}  // namespace

bool mentions_image(std::string_view line) { return end_of_image_name(line) != kNone; }

ListRow split_pair(std::string_view line) {
  line = trim(line, kListSeparators);
  if (line.starts_with('"')) {
    const std::string path = unquote(line);
    return {std::string(trim(path)), label_in(line)};
  }
  size_t end = end_of_image_name(line);
  if (end == kNone) end = line.find_last_of(kColumnSeparators);
  if (end == kNone) end = std::min(line.rfind(' '), line.size());
  return {std::string(trim(line.substr(0, end), kListSeparators)), label_in(line.substr(end))};
}

std::optional<ListColumns> ListColumns::find(std::string_view header, std::string_view first_row) {
  for (const char separator : kColumnSeparators) {
    std::vector<std::string> names = split_cells(header, separator);
    const std::vector<std::string> cells = split_cells(first_row, separator);
    ListColumns columns;
    columns.separator_ = separator;
    columns.count_ = used_count(names);
    columns.path_ = std::ranges::find_if(cells, has_image_extension) - cells.begin();
    const bool fits =
        columns.count_ >= std::max<size_t>(used_count(cells), 2) && columns.path_ < cells.size();
    if (!fits) continue;

    std::ranges::transform(names, names.begin(), column_name);
    for (const std::string_view name : kLabelColumns) {
      columns.label_ = std::ranges::find(names, name) - names.begin();
      if (columns.label_ < columns.count_ && columns.label_ != columns.path_) return columns;
    }
    const auto filled = std::ranges::count_if(cells, [](const std::string& cell) { return !cell.empty(); });
    const bool is_pair = filled <= 2 && (filled == 1 || columns.path_ + 1 < used_count(cells));
    require(is_pair, "no column of the header '{}' is called 'label' or 'class'", excerpt(header));
  }
  return std::nullopt;
}

ListRow ListColumns::split(std::string_view line) const {
  require(std::ranges::count(line, '"') % 2 == 0, "a quote is not closed; a field may not span lines");
  std::vector<std::string> cells = split_cells(line, separator_);
  require(used_count(cells) <= count_, "it has {} fields and the header {}; quote a field that holds '{}'",
          used_count(cells), count_, separator_);
  cells.resize(count_);
  return {std::move(cells[path_]), std::move(cells[label_])};
}

}  // namespace kiln::data
