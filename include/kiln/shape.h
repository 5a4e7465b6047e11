#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln {

/// Row-major extents. Images are [batch, height, width, channels]; a scalar has none.
using Shape = std::vector<int64_t>;

inline int64_t elements(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

inline std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

}  // namespace kiln
