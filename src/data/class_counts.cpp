#include "data/class_counts.h"

#include <algorithm>

namespace kiln::data {

std::vector<int32_t> classes_of(const Source& source, int64_t index) {
  const std::span<const int32_t> tags = source.tags(index);
  if (!tags.empty() || source.label(index) == kNoLabel) return {tags.begin(), tags.end()};
  return {source.label(index)};
}

std::vector<int64_t> class_counts(const Source& source, size_t classes) {
  std::vector<int64_t> counts(classes);
  for (int64_t index = 0; index < source.size(); ++index) {
    for (const int32_t label : classes_of(source, index)) ++counts.at(label);
  }
  return counts;
}

bool is_skewed(std::span<const int64_t> counts) {
  const int64_t largest = counts.empty() ? 0 : std::ranges::max(counts);
  return std::ranges::any_of(counts, [&](int64_t count) { return count > 0 && 2 * largest >= 3 * count; });
}

std::map<int32_t, std::vector<int64_t>> images_by_label(const Source& source) {
  std::map<int32_t, std::vector<int64_t>> images;
  for (int64_t index = 0; index < source.size(); ++index) images[source.label(index)].push_back(index);
  return images;
}

}  // namespace kiln::data
