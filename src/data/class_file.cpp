#include "data/class_file.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "base/file.h"
#include "data/class_map.h"
#include "data/classes.h"
#include "data/csv.h"
#include "data/files.h"
#include "data/text.h"

namespace kiln::data {
namespace {

constexpr std::string_view kSeparators = " \t,;:";

bool is_heading(std::string_view line) {
  constexpr std::array<std::string_view, 8> kHeadings{"class", "classes", "class_name", "class name",
                                                      "label", "labels",  "name",       "category"};
  return std::ranges::count(kHeadings, lowercase(line)) > 0;
}

std::string first_word(const std::string& line) { return line.substr(0, line.find_first_of(kSeparators)); }

// Lines such as "0 cat" or "cat,0" in the order of their numbers, which count from 0 or 1. Otherwise empty.
ClassMap by_own_numbers(const Classes& lines, bool number_is_first) {
  std::map<int32_t, std::string> names;
  std::set<std::string> distinct;
  for (const std::string_view line : lines) {
    const size_t gap = number_is_first ? line.find_first_of(kSeparators) : line.find_last_of(kSeparators);
    const std::string_view left = line.substr(0, gap);
    const std::string_view right = gap == std::string_view::npos ? "" : line.substr(gap + 1);
    const std::optional<int32_t> number = parse_label(number_is_first ? left : right);
    const std::string name(trim(number_is_first ? right : left, " \t,;:\"'"));
    // A table may have a header.
    if (!number && line.data() == lines[0].data() && line.find_first_of("\t,;") != std::string_view::npos)
      continue;
    if (!number || name.empty() || !names.emplace(*number, name).second || !distinct.insert(name).second)
      return {};
  }
  if (names.size() < 2) return {};
  const int32_t first = names.begin()->first;
  if ((first != 0 && first != 1) || names.rbegin()->first != first + std::ssize(names) - 1) return {};
  Classes classes;
  for (auto& [number, name] : names) classes.push_back(std::move(name));
  return {std::move(classes), first};
}

// `takes(line)` may refuse a line by throwing.
Classes read_lines(const std::filesystem::path& path, const auto& takes) {
  const std::string text = read_text(path);
  Classes classes;
  Lines lines(text);
  bool is_first = true;
  while (const std::optional<std::string_view> line = lines.next()) {
    std::string_view name = trim(*line, " \t,;");
    if (name.empty() ||
        !naming(fmt::format("{}, line {}", path.string(), lines.number()), [&] { return takes(name); }))
      continue;
    if (std::exchange(is_first, false) && is_heading(name)) continue;
    std::string_view rest = name;
    const std::optional<std::string> quoted = name.starts_with('"') ? take_quoted(rest) : std::nullopt;
    classes.emplace_back(quoted && rest.empty() ? *quoted : name);
    require(std::ssize(classes) <= kMaxClasses, "{} has more than {} classes", path.string(), kMaxClasses);
  }
  require(!classes.empty(), "{} names no class", path.string());
  return classes;
}

}  // namespace

Classes read_class_file(const std::filesystem::path& path) {
  return read_lines(path, [](std::string_view /*line*/) { return true; });
}

std::string format_class_file(const Classes& classes) {
  std::string text;
  for (const std::string& name : classes) {
    const bool is_plain = trim(name, " \t,;\"") == name && !is_heading(name) && !name.starts_with("# ");
    text += is_plain ? name : in_quotes(name);
    text += '\n';
  }
  return text;
}

ClassMap read_numbered_class_map(const std::filesystem::path& path, const Classes& known) {
  std::set<std::string> known_names;
  for (const std::string& name : known) known_names.insert(composed(name));
  const auto is_known = [&](std::string_view name) { return known_names.contains(composed(name)); };
  const auto is_comment = [&](const std::string& line) {
    return line.starts_with('#') && line.size() > 1 && !is_known(line);
  };
  Classes lines = read_lines(path, [&](std::string_view line) {
    if (is_known(line)) return true;
    if (line.starts_with("# ") || line.starts_with("//")) return false;
    require_utf8(line);
    return true;
  });
  if (!std::ranges::all_of(lines, is_comment)) std::erase_if(lines, is_comment);
  if (std::ranges::any_of(lines, is_known)) return {lines};

  // As in "n01440764 tench, Tinca tinca".
  Classes words(lines.size());
  std::ranges::transform(lines, words.begin(), first_word);
  for (const ClassMap& reading : {by_own_numbers(lines, true), by_own_numbers(lines, false)}) {
    if (known.empty() ? !reading.names.empty() : std::ranges::any_of(reading.names, is_known)) return reading;
  }
  return {std::ranges::any_of(words, is_known) ? words : lines};
}

Classes read_class_map(const std::filesystem::path& path, const Classes& known) {
  return read_numbered_class_map(path, known).names;
}

}  // namespace kiln::data
