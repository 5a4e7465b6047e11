#include "data/classes.h"

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>

#include "base/check.h"
#include "base/console.h"
#include "data/text.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

constexpr int32_t kUnknown = -1;
constexpr int32_t kAmbiguous = -2;

struct Span {
  int32_t least = INT32_MAX;
  int32_t most = INT32_MIN;
};

Span span_of(const Labels& labels) {
  Span span;
  for (const int32_t value : labels.values) {
    if (Labels::is_known(value)) span = {std::min(span.least, value), std::max(span.most, value)};
  }
  return span;
}

// Replaces each known label by `map(label, image)`.
void relabel(Split& split, const auto& map) {
  std::vector<int32_t>& values = split.labels().values;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (Labels::is_known(values[i])) values[i] = map(values[i], i);
  }
}

// Pads every run of digits, so that byte order becomes the order in which people count.
std::string natural_key(std::string_view name) {
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    constexpr size_t kWidth = 20;
    if (digits > 0) key.append(kWidth - std::min(digits, kWidth), '0');
    key += name.substr(0, digits + 1);
    name.remove_prefix(std::min(digits + 1, name.size()));
  }
  return key;
}

void note_unnatural_order(const Classes& names) {
  const auto before = std::ranges::adjacent_find(names, std::greater(), natural_key);
  if (before == names.end()) return;
  console::info(
      "classes are sorted by their bytes, so '{}' comes before '{}'; --class-map sets another order",
      before[0], before[1]);
}

void numbers_to_indices(Split& split, int count, std::optional<int> offset) {
  const int first = offset.value_or(split.labels().first_number);
  const Span span = span_of(split.labels());
  relabel(split, [&](int32_t number, int64_t image) {
    if (number >= first && number - first < count) return number - first;
    const bool would_fit = span.least == 0 ? first > 0 : span.least == 1 && span.most <= count;
    fail("{}: the label {} is outside {} to {}{}", split.label_origin(image), number, first,
         first + count - 1,
         would_fit ? fmt::format("; the labels span {} to {}, so try --label-offset {}", span.least,
                                 span.most, span.least)
                   : "");
  });
}

// With class folders 1, 2 and 10, the label 2 in a list means the folder "2" and not the third class.
bool match_numbers_by_name(Split& split, const Classes& classes) {
  std::unordered_map<int32_t, int32_t> index_of;
  for (const std::string& name : classes) {
    const std::optional<int32_t> number = parse_label(name);
    if (!number || !index_of.emplace(*number, static_cast<int32_t>(index_of.size())).second) return false;
  }
  const auto is_class = [&](int32_t value) { return !Labels::is_known(value) || index_of.contains(value); };
  if (!std::ranges::all_of(split.labels().values, is_class)) return false;
  relabel(split, [&](int32_t number, int64_t /*image*/) { return index_of.at(number); });
  return true;
}

void names_to_indices(Split& split, const Classes& names, const Classes& classes) {
  if (names == classes) return;
  std::unordered_map<std::string, int32_t> index_of;
  for (int32_t i = 0; i < std::ssize(classes); ++i) {
    const auto [entry, is_new] = index_of.emplace(composed(classes[i]), i);
    if (!is_new) entry->second = kAmbiguous;
  }
  std::vector<int32_t> indices;
  for (const std::string& name : names)
    indices.push_back(index_of.try_emplace(composed(name), kUnknown).first->second);

  // Imported ImageNet weights come without names, and expect the folders' sorted order.
  if (are_numbered(classes) && names.size() == classes.size() &&
      std::ranges::count(indices, kUnknown) == std::ssize(indices)) {
    warn_on_first_rank(
        "the model's classes have no names, so '{}' is taken as 0 and '{}' as {}; --class-map sets another "
        "order",
        names.front(), names.back(), names.size() - 1);
    return;
  }
  relabel(split, [&](int32_t id, int64_t image) {
    if (indices[id] >= 0) return indices[id];
    fail("{}: the class '{}' is {} the {} known classes ('{}' to '{}')", split.label_origin(image),
         excerpt(names[id]), indices[id] == kUnknown ? "not among" : "more than one of", classes.size(),
         excerpt(classes.front()), excerpt(classes.back()));
  });
}

// Name i becomes name `into[i]`, which is itself or an earlier one. Those with kUnknown must have no image.
void compact_names(Labels& labels, const std::vector<int32_t>& into) {
  Classes kept;
  std::vector<int32_t> id_of(into.size());
  for (int32_t i = 0; i < std::ssize(into); ++i) {
    if (into[i] == kUnknown) continue;
    id_of[i] = into[i] == i ? static_cast<int32_t>(kept.size()) : id_of[into[i]];
    if (into[i] == i) kept.push_back(labels.names[i]);
  }
  if (kept.size() == into.size()) return;
  for (int32_t& value : labels.values) value = Labels::is_known(value) ? id_of[value] : value;
  labels.names = std::move(kept);
}

}  // namespace

Classes numbered_classes(int count) {
  Classes classes(count);
  for (int i = 0; i < count; ++i) classes[i] = std::to_string(i);
  return classes;
}

bool are_numbered(const Classes& classes) {
  return classes == numbered_classes(static_cast<int>(classes.size()));
}

Classes drop_empty_classes(Labels& labels) {
  if (labels.names.empty()) return {};
  std::vector<int32_t> into(labels.names.size(), kUnknown);
  for (const int32_t value : labels.values) {
    if (Labels::is_known(value)) into[value] = value;
  }
  Classes empty;
  for (size_t i = 0; i < into.size(); ++i) {
    if (into[i] == kUnknown) empty.push_back(labels.names[i]);
  }
  compact_names(labels, into);
  return empty;
}

void merge_equal_names(Labels& labels) {
  std::unordered_map<std::string, int32_t> first_of;
  std::vector<int32_t> into(labels.names.size());
  for (int32_t i = 0; i < std::ssize(into); ++i)
    into[i] = first_of.try_emplace(composed(labels.names[i]), i).first->second;
  compact_names(labels, into);
}

Classes own_classes(Split& split, std::optional<int> offset) {
  const Labels& labels = split.labels();
  if (!labels.legend.empty()) return labels.legend;
  if (!labels.names.empty()) {
    note_unnatural_order(labels.names);
    return labels.names;
  }
  const int first = offset.value_or(labels.first_number);
  const Span span = span_of(labels);
  if (span.least > span.most) return {};
  if (span.least == first + 1) {
    warn_on_first_rank(
        "the labels span {} to {}, so class {} has no image; if they count from {}, add --label-offset {}",
        span.least, span.most, first, span.least, span.least);
  }
  // Labels past the limit are refused, by line, when they are assigned.
  return numbered_classes(std::clamp(std::max(span.most, labels.last_number) - first + 1, 1, kMaxClasses));
}

void assign_classes(Split& split, const Classes& classes, std::optional<int> offset) {
  Labels& labels = split.labels();
  if (!labels.names.empty()) {
    names_to_indices(split, labels.names, classes);
  } else if (!labels.legend.empty()) {
    numbers_to_indices(split, static_cast<int>(labels.legend.size()), offset);
    names_to_indices(split, labels.legend, classes);
  } else if (offset || labels.first_number != 0 || are_numbered(classes) ||
             !match_numbers_by_name(split, classes)) {
    numbers_to_indices(split, static_cast<int>(classes.size()), offset);
  }
  std::ranges::replace_if(labels.values, std::not_fn(Labels::is_known), kNoLabel);
}

}  // namespace kiln::data
