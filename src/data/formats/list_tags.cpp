#include "data/formats/list_tags.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/console.h"
#include "data/text.h"

namespace kiln::data {
namespace {

// As JSON, Python and NumPy print a list.
bool is_bracketed(std::string_view field) {
  return (field.starts_with('[') && field.ends_with(']')) || (field.starts_with('{') && field.ends_with('}'));
}

std::vector<std::string> items_in_brackets(std::string_view field) {
  std::string_view rest = trim(field.substr(1, field.size() - 2), " ,");
  const char separator = rest.find(',') == std::string_view::npos ? ' ' : ',';
  std::vector<std::string> items;
  while (!rest.empty()) {
    const bool is_quoted = rest[0] == '"' || rest[0] == '\'';
    const size_t end = std::min(rest.find(is_quoted ? rest[0] : separator, 1), rest.size());
    items.emplace_back(trim(rest.substr(0, end).substr(is_quoted ? 1 : 0)));
    rest = trim(rest.substr(std::min(end + 1, rest.size())), " ,");
  }
  return items;
}

std::vector<std::string> items_between(std::string_view field, std::string_view separators) {
  std::vector<std::string> items;
  for (const std::string_view part : parts_of(field, separators)) items.emplace_back(trim(part, " \t\""));
  return items;
}

}  // namespace

// CelebA marks an absent tag with -1.
std::optional<bool> parse_mark(std::string_view cell) {
  const std::string word = lowercase(cell);
  const std::optional<int32_t> number = parse_label(word);
  if (number == 1 || is_one_of(word, {"true", "yes", "x"})) return true;
  if (number == 0 || number == -1 || is_one_of(word, {"", "false", "no"})) return false;
  return std::nullopt;
}

void TaggedRows::add(const ListRow& row, uint32_t line, std::span<const std::string> tag_names) {
  columns_.insert(tag_names.begin(), tag_names.end());
  Row& kept = rows_.emplace_back(Row{row.path, line, row.label});
  for (const int mark : row.marks) kept.tags.push_back(tag_names[mark]);
}

// A space belongs to a name where anything else parts the tags: another sign, or a row for each.
std::string_view TaggedRows::separators() const {
  const auto some_field_has = [&](std::string_view sign) {
    return std::ranges::any_of(rows_, [&](const Row& row) {
      return !is_bracketed(row.field) && trim(row.field, sign).find(sign) != std::string::npos;
    });
  };
  std::unordered_map<std::string_view, std::string_view> first_fields;
  const bool has_row_for_each = std::ranges::any_of(rows_, [&](const Row& row) {
    return first_fields.try_emplace(row.path, row.field).first->second != row.field;
  });
  for (const std::string_view sign : {"|", ";", "\t", ","}) {
    if (some_field_has(sign)) return sign;
  }
  return has_row_for_each ? "" : some_field_has("+") && !some_field_has(" ") ? "+" : " ";
}

// "0 1 1 0" in every row is a mark for each of four tags, which then have numbers for names.
void TaggedRows::read_bare_marks() {
  const size_t count = rows_.empty() ? 0 : rows_[0].tags.size();
  const auto holds_marks = [&](const Row& row) {
    return row.tags.size() == count && !row.field.empty() &&
           std::ranges::all_of(row.tags, [](const std::string& tag) { return parse_mark(tag).has_value(); });
  };
  if (count < 2 || !std::ranges::all_of(rows_, holds_marks)) return;
  for (size_t tag = 0; tag < count; ++tag) columns_.insert(std::to_string(tag));
  for (Row& row : rows_) {
    const std::vector<std::string> marks = std::exchange(row.tags, {});
    for (size_t tag = 0; tag < count; ++tag) {
      if (parse_mark(marks[tag]) == true) row.tags.push_back(std::to_string(tag));
    }
  }
}

const std::vector<TaggedRows::Row>& TaggedRows::finish(std::span<const std::string> known) {
  const std::set<std::string_view> whole(known.begin(), known.end());
  const std::string_view between = separators();
  for (Row& row : rows_) {
    if (row.field.empty()) continue;
    row.tags = whole.contains(row.field) ? std::vector{row.field}
               : is_bracketed(row.field) ? items_in_brackets(row.field)
                                         : items_between(row.field, between);
    std::erase(row.tags, "");
  }
  read_bare_marks();
  const auto parted = std::ranges::find_if(
      rows_, [](const Row& row) { return row.tags.size() > 1 && !is_bracketed(row.field); });
  if (between == " " && columns_.empty() && parted != rows_.end())
    console::info("Note: '{0}' is read as {1} tags; if it is one, write such names as [\"{0}\"]",
                  excerpt(parted->field), parted->tags.size());
  return rows_;
}

}  // namespace kiln::data
