#include "data/formats/list_rows.h"

#include <algorithm>
#include <vector>

#include "base/check.h"
#include "data/csv.h"
#include "data/text.h"

namespace kiln::data {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
// Unlike a space, these are seldom part of a name.
constexpr std::string_view kColumnSeparators = "\t;,|";

std::string unquote(std::string_view& text) {
  std::optional<std::string> field = take_quoted(text);
  if (!field) fail("a quote is not closed");
  return std::move(*field);
}

// Just past the last image extension that a separator, a quote or the line's end follows.
size_t end_of_image_name(std::string_view line) {
  constexpr size_t kLongestExtension = 5;
  for (size_t dot = line.rfind('.'); dot != kNowhere && dot > 0; dot = line.rfind('.', dot - 1)) {
    const std::string_view tail = line.substr(dot, kLongestExtension + 1);
    const std::string_view extension =
        tail.substr(0, std::min(tail.find_first_of(kListSeparators), tail.find('"')));
    if (has_image_extension(extension)) return dot + extension.size();
  }
  return kNowhere;
}

// A name and the four numbers of a box, once or more, as ImageNet's and Tiny ImageNet's lists have them.
std::optional<std::string> name_of_boxes(std::string_view text) {
  constexpr size_t kFields = 5;
  if (text.find_first_of(kListSeparators) == kNowhere) return std::nullopt;
  const std::vector<std::string_view> fields = parts_of(text, kListSeparators);
  if (fields.size() % kFields != 0) return std::nullopt;
  for (size_t i = 0; i < fields.size(); ++i) {
    if (parse_label(fields[i]).has_value() == (i % kFields == 0)) return std::nullopt;
  }
  for (size_t i = 0; i < fields.size(); i += kFields)
    require(fields[i] == fields[0],
            "its boxes have different labels; for --multi-label, list the labels alone");
  return std::string(trim(fields[0], "\""));
}

// `rest` is what follows the path, separator included.
std::string label_in(std::string_view rest) {
  std::string_view label = trim(rest, kListSeparators);
  if (std::optional<std::string> name = name_of_boxes(label)) return std::move(*name);
  const std::string_view gap = rest.substr(0, rest.find_first_not_of(kListSeparators));
  std::string result(label);
  bool has_more = false;
  if (label.starts_with('"')) {
    result = trim(unquote(label));
    has_more = !trim(label, "\t;,| \"").empty();
  } else if (const size_t separator = gap.find_first_of(kColumnSeparators); separator != kNowhere) {
    has_more = label.find(gap[separator]) != kNowhere;
  } else if (const size_t end = label.find_first_of(kListSeparators); end != kNowhere) {
    has_more = parse_label(label.substr(0, end)).has_value();
  }
  require(
      !has_more,
      "more than a label follows the path; quote the label, or add a header that calls its column 'label'. "
      "For several labels an image, add --multi-label");
  return result;
}

// The path, and what follows it.
std::pair<std::string, std::string_view> path_and_rest(std::string_view line) {
  line = trim(line, kListSeparators);
  if (line.starts_with('"')) {
    const std::string path = unquote(line);
    return {std::string(trim(path)), line};
  }
  size_t end = end_of_image_name(line);
  if (end == kNowhere) end = line.find_last_of(kColumnSeparators);
  if (end == kNowhere) end = std::min(line.rfind(' '), line.size());
  return {std::string(trim(line.substr(0, end), kListSeparators)), line.substr(end)};
}

}  // namespace

bool mentions_image(std::string_view line) { return end_of_image_name(line) != kNowhere; }

ListRow split_pair(std::string_view line) {
  auto [path, rest] = path_and_rest(line);
  return {std::move(path), label_in(rest)};
}

ListRow split_after_path(std::string_view line) {
  auto [path, rest] = path_and_rest(line);
  rest = trim(rest, kListSeparators);
  std::string_view after = rest;
  const std::optional<std::string> field = rest.starts_with('"') ? take_quoted(after) : std::nullopt;
  return {std::move(path), field && after.empty() ? *field : std::string(rest)};
}

}  // namespace kiln::data
