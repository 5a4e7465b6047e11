#include "data/subset.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/checksum.h"
#include "data/class_counts.h"
#include "data/files.h"
#include "data/permutation.h"

namespace kiln::data {
namespace {

using Rows = std::vector<int64_t>;
using RowsByPath = std::map<std::string, Rows>;

// The rows of each image. It is drawn by its file's name, and by its folders only among its namesakes.
std::vector<Rows> shuffled_by_name(const Source& source, const Rows& rows, uint64_t seed) {
  std::map<std::string, RowsByPath> namesakes;
  for (const int64_t row : rows) {
    const std::string path = normal_path(source.name(row));
    namesakes[path.substr(path.rfind('/') + 1)][path].push_back(row);
  }
  std::map<std::pair<uint64_t, std::string>, Rows> by_draw;
  for (auto& [file, paths] : namesakes) {
    // The folder that holds them all may move. Sorted paths share what their first and last do.
    const std::string& first = paths.begin()->first;
    const size_t shared = std::ranges::mismatch(first, paths.rbegin()->first).in1 - first.begin();
    const size_t skipped = first.substr(0, shared).rfind('/') + 1;
    for (auto& [path, same] : paths) {
      const std::string name = path.substr(skipped);
      const uint64_t draw =
          Random(seed, RandomUse::split, checksum(std::as_bytes(std::span(name))), 1).bits();
      by_draw[{draw, name}] = std::move(same);
    }
  }
  std::vector<Rows> images;
  images.reserve(by_draw.size());
  for (auto& [draw, same] : by_draw) images.push_back(std::move(same));
  return images;
}

// An image that is listed under two labels is drawn in each class.
void keep_shared_images(const Source& source, Parting& parting) {
  RowsByPath held;
  for (const int64_t row : parting.held) held[normal_path(source.name(row))].push_back(row);
  Rows shared;
  for (const int64_t row : parting.kept) {
    if (const auto same = held.extract(normal_path(source.name(row))))
      std::ranges::copy(same.mapped(), std::back_inserter(shared));
  }
  std::ranges::copy(shared, std::back_inserter(parting.kept));
  parting.held.clear();
  for (const auto& [name, rows] : held) std::ranges::copy(rows, std::back_inserter(parting.held));
}

std::vector<Rows> shuffled_by_position(const Rows& rows, const Random& random) {
  const Permutation order(std::ssize(rows), random);
  std::vector<Rows> images(rows.size());
  for (int64_t i = 0; i < std::ssize(rows); ++i) images[i] = {rows[order[i]]};
  return images;
}

}  // namespace

Subset subset_of(const Source& source, std::vector<int64_t> indices) {
  return {std::shared_ptr<const Source>(std::shared_ptr<const Source>(), &source), std::move(indices)};
}

Subset spread_over(const Source& source, int64_t count) {
  std::vector<int64_t> indices(std::min(count, source.size()));
  for (int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = i * source.size() / std::ssize(indices);
  return subset_of(source, std::move(indices));
}

Parting part_by_class(const Source& source, const SplitOptions& options) {
  const bool by_name = options.by == "name" && !source.raw_shape();
  Parting parting;
  for (const auto& [label, rows] : images_by_label(source)) {
    const std::vector<Rows> images =
        by_name ? shuffled_by_name(source, rows, options.seed)
                : shuffled_by_position(rows, Random(options.seed, RandomUse::split, label));
    const int64_t size = std::ssize(images);
    const int64_t count =
        std::min(size - 1, std::max<int64_t>(1, std::llround(options.share * static_cast<double>(size))));
    for (int64_t i = 0; i < count; ++i) parting.held.push_back(images[i][0]);
    for (int64_t i = count; i < size; ++i) std::ranges::copy(images[i], std::back_inserter(parting.kept));
  }
  if (by_name) keep_shared_images(source, parting);
  std::ranges::sort(parting.kept);
  std::ranges::sort(parting.held);
  return parting;
}

void hold_out(Dataset& dataset, Parting parting) {
  const std::shared_ptr<const Source> whole = std::move(dataset.train);
  dataset.test = std::move(dataset.validation);
  dataset.train = std::make_unique<Subset>(whole, std::move(parting.kept));
  dataset.validation = std::make_unique<Subset>(whole, std::move(parting.held));
  dataset.validation_is_held_out = true;
}

}  // namespace kiln::data
