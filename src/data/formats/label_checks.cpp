#include "data/formats/label_checks.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "data/text.h"

namespace kiln::data {
namespace {

using NameList = std::vector<std::string>;
using Parts = std::vector<std::string_view>;

// A score such as 3+4 is one tag.
Parts tags_of(std::string_view label) {
  const auto is_number = [](std::string_view part) { return parse_label(trim(part)).has_value(); };
  if (std::ranges::all_of(parts_of(label, "+"), is_number)) return {label};
  Parts tags;
  for (const std::string_view word : parts_of(label, " ,;|")) {
    const Parts terms = parts_of(word, "+");
    const Parts own = std::ranges::all_of(terms, is_number) ? Parts{word} : terms;
    tags.insert(tags.end(), own.begin(), own.end());
  }
  return tags;
}

// Names such as "rotten apple" have several words too. Tags differ in that each is a label of its own, or in
// that few words make many labels, and a word that ends one label goes on in another.
std::optional<size_t> find_set_of_tags(const NameList& labels) {
  std::set<std::string_view> words;
  std::set<std::string_view> last_words;
  std::set<std::string_view> earlier_words;
  std::vector<size_t> sets;
  bool is_beyond_doubt = false;
  std::optional<size_t> compound;
  const auto is_label = [&](std::string_view tag) { return std::ranges::binary_search(labels, tag); };
  const auto is_number = [](std::string_view tag) { return parse_label(tag).has_value(); };
  for (size_t i = 0; i < labels.size(); ++i) {
    const std::string& label = labels[i];
    const Parts tags = tags_of(label);
    words.insert(tags.begin(), tags.end());
    if (tags.size() < 2) continue;
    if (label.starts_with('[') && label.ends_with(']')) return i;
    last_words.insert(tags.back());
    earlier_words.insert(tags.begin(), tags.end() - 1);
    compound = i;
    const bool is_list =
        label.find_first_of(";|") != std::string::npos || std::ranges::all_of(tags, is_number);
    if (!is_list && !std::ranges::all_of(tags, is_label)) continue;
    sets.push_back(i);
    // One "blue green" beside "blue" and "green" is a name.
    is_beyond_doubt |= is_list || sets.size() > 1 || label.find_first_of(",+") != std::string::npos;
  }
  if (is_beyond_doubt && 8 * sets.size() >= labels.size()) return sets[0];
  const auto goes_on = [&](std::string_view word) { return earlier_words.contains(word); };
  return words.size() <= labels.size() && std::ranges::any_of(last_words, goes_on) ? compound : std::nullopt;
}

bool ends_with_split(const std::string& label) {
  const Parts words = parts_of(label, " ");
  return words.size() > 1 && split_name(words.back()).role != Role::none;
}

}  // namespace

void refuse_conflicting_rows(const FileSplit& list) {
  // Sorted hashes find the few rows worth comparing, at 4 bytes a row.
  const auto hash_of = [&](int64_t row) {
    return static_cast<uint32_t>(std::hash<std::string_view>()(list.path(row)));
  };
  std::vector<uint32_t> hashes(list.size());
  for (int64_t row = 0; row < list.size(); ++row) hashes[row] = hash_of(row);
  std::ranges::sort(hashes);
  std::vector<uint32_t> repeated;
  for (size_t i = 1; i < hashes.size(); ++i) {
    if (hashes[i] == hashes[i - 1]) repeated.push_back(hashes[i]);
  }

  std::unordered_map<std::string_view, int64_t> first_rows;
  for (int64_t row = 0; row < list.size() && !repeated.empty(); ++row) {
    if (!Labels::is_known(list.label(row)) || !std::ranges::binary_search(repeated, hash_of(row))) continue;
    const int64_t first = first_rows.try_emplace(list.path(row), row).first->second;
    if (list.label(first) == list.label(row)) continue;
    fail(
        "{}: {} has another label in {}. Add --multi-label for several labels an image, "
        "or --data-as-is to take each row as a sample",
        list.label_origin(row), excerpt(list.path(row)), list.label_origin(first));
  }
}

void refuse_compound_labels(const Split& list) {
  const Labels& labels = list.labels();
  if (const std::optional<size_t> tags = find_set_of_tags(labels.names)) {
    fail(
        "{}: '{}' looks like several labels. Add --multi-label if it is, "
        "or --data-as-is to take each combination as a class",
        list.origin_of_name(*tags), excerpt(labels.names[*tags]));
  }
  if (labels.names.size() > 1 && std::ranges::all_of(labels.names, ends_with_split)) {
    fail(
        "{}: '{}' looks like a label and a split. If it is, add the header 'file label split'; if it is one "
        "class, add --data-as-is",
        list.origin_of_name(0), excerpt(labels.names[0]));
  }
}

}  // namespace kiln::data
