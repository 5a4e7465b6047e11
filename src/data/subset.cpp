#include "data/subset.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "base/checksum.h"
#include "data/class_counts.h"
#include "data/permutation.h"

namespace kiln::data {
namespace {

using Rows = std::vector<int64_t>;

std::string plain_name(const Source& source, int64_t row) {
  return std::filesystem::path(source.name(row)).lexically_normal();
}

// How much of each name is the folder that holds them all, which may move.
size_t shared_folder_length(const Source& source) {
  std::string shared = source.size() > 0 ? plain_name(source, 0) : "";
  for (int64_t row = 1; row < source.size(); ++row)
    shared.erase(std::ranges::mismatch(shared, plain_name(source, row)).in1, shared.end());
  return shared.rfind('/') + 1;
}

// The rows of each image. No image's draw depends on what other images there are.
std::vector<Rows> shuffled_by_name(const Source& source, const Rows& rows, size_t skipped, uint64_t seed) {
  std::map<std::pair<uint64_t, std::string>, Rows> by_draw;
  for (const int64_t row : rows) {
    const std::string name = plain_name(source, row).substr(skipped);
    const uint64_t draw = Random(seed, RandomUse::split, checksum(std::as_bytes(std::span(name))), 1).bits();
    by_draw[{draw, name}].push_back(row);
  }
  std::vector<Rows> images;
  images.reserve(by_draw.size());
  for (auto& [draw, same] : by_draw) images.push_back(std::move(same));
  return images;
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
  const size_t skipped = by_name ? shared_folder_length(source) : 0;
  Parting parting;
  for (const auto& [label, rows] : images_by_label(source)) {
    const std::vector<Rows> images =
        by_name ? shuffled_by_name(source, rows, skipped, options.seed)
                : shuffled_by_position(rows, Random(options.seed, RandomUse::split, label));
    const int64_t size = std::ssize(images);
    const int64_t count =
        std::min(size - 1, std::max<int64_t>(1, std::llround(options.share * static_cast<double>(size))));
    for (int64_t i = 0; i < count; ++i) parting.held.push_back(images[i][0]);
    for (int64_t i = count; i < size; ++i) std::ranges::copy(images[i], std::back_inserter(parting.kept));
  }
  std::ranges::sort(parting.kept);
  std::ranges::sort(parting.held);
  return parting;
}

void hold_out(Dataset& dataset, Parting parting) {
  const std::shared_ptr<const Source> whole = std::move(dataset.train);
  dataset.test = std::move(dataset.validation);
  dataset.train = std::make_unique<Subset>(whole, std::move(parting.kept));
  dataset.validation = std::make_unique<Subset>(whole, std::move(parting.held));
}

}  // namespace kiln::data
