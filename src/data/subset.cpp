#include "data/subset.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/check.h"
#include "data/permutation.h"

namespace kiln::data {

Subset spread_over(const Source& source, int64_t count) {
  std::vector<int64_t> indices(std::min(count, source.size()));
  for (int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = i * source.size() / std::ssize(indices);
  return {std::shared_ptr<const Source>(std::shared_ptr<const Source>(), &source), std::move(indices)};
}

void hold_out(Dataset& dataset, double share, uint64_t seed) {
  const std::shared_ptr<const Source> whole = std::move(dataset.train);
  std::map<int32_t, std::vector<int64_t>> by_class;
  for (int64_t i = 0; i < whole->size(); ++i) by_class[whole->label(i)].push_back(i);
  std::vector<int64_t> kept;
  std::vector<int64_t> held;
  for (const auto& [label, indices] : by_class) {
    const int64_t size = std::ssize(indices);
    const int64_t count =
        std::min(size - 1, std::max<int64_t>(1, std::llround(share * static_cast<double>(size))));
    const Permutation order(size, Random(seed, RandomUse::split, label));
    for (int64_t i = 0; i < size; ++i) (i < count ? held : kept).push_back(indices[order[i]]);
  }
  require(!held.empty(), "--val-fraction holds no image out, since no class of --data has two");
  std::ranges::sort(kept);
  std::ranges::sort(held);
  dataset.test = std::move(dataset.validation);
  dataset.train = std::make_unique<Subset>(whole, std::move(kept));
  dataset.validation = std::make_unique<Subset>(whole, std::move(held));
}

}  // namespace kiln::data
