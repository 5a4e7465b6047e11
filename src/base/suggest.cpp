#include "base/suggest.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <vector>

namespace kiln {
namespace {

// Letter case, dashes and underscores are no slips.
std::string plain(std::string_view name) {
  std::string letters;
  for (const unsigned char c : name) {
    if (c != '-' && c != '_') letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

// Letters added, dropped, changed, or swapped with a neighbour.
size_t slips_between(const std::string& a, const std::string& b) {
  std::vector table(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& slips = table[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      slips = std::min(
          {table[i - 1][j] + 1, table[i][j - 1] + 1, table[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        slips = std::min(slips, table[i - 2][j - 2] + 1);
    }
  }
  return table.back().back();
}

}  // namespace

std::string suggestion(std::string_view typed, std::span<const std::string> known) {
  constexpr size_t kLongestName = 64;
  const std::string own = plain(typed.substr(0, kLongestName));
  const size_t allowed = own.size() < 6 ? 1 : 2;
  size_t fewest = allowed + 1;
  std::string_view nearest;
  for (const std::string& name : known) {
    const std::string other = plain(name);
    // A name cut short, such as "batch", counts as the worst slip allowed.
    const bool is_start = own.size() >= 4 && other.starts_with(own);
    const size_t slips = std::min(slips_between(own, other), is_start ? allowed : SIZE_MAX);
    if (slips >= fewest) continue;
    fewest = slips;
    nearest = name;
  }
  return nearest.empty() ? "" : " (did you mean '" + std::string(nearest) + "'?)";
}

}  // namespace kiln
