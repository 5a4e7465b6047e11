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

// How much of each name is the folder that holds them all, which may move.
size_t shared_folder_length(const Source& source, const Rows& rows) {
  std::string shared = plain_name(source, rows[0]);
  for (const int64_t row : rows)
    shared.erase(std::ranges::mismatch(shared, plain_name(source, row)).in1, shared.end());
  return shared.rfind('/') + 1;
}

// The rows of each image. It is drawn by its file's name, and by its folders only among its namesakes.
std::vector<Rows> shuffled_by_name(const Source& source, const Rows& rows, uint64_t seed) {
  std::map<std::string, Rows> namesakes;
  for (const int64_t row : rows) namesakes[std::filesystem::path(source.name(row)).filename()].push_back(row);
  std::map<std::pair<uint64_t, std::string>, Rows> by_draw;
  for (const auto& [file, same] : namesakes) {
    const size_t skipped = shared_folder_length(source, same);
    for (const int64_t row : same) {
      const std::string name = plain_name(source, row).substr(skipped);
      const uint64_t draw =
          Random(seed, RandomUse::split, checksum(std::as_bytes(std::span(name))), 1).bits();
      by_draw[{draw, name}].push_back(row);
    }
  }
  std::vector<Rows> images;
  images.reserve(by_draw.size());
  for (auto& [draw, same] : by_draw) images.push_back(std::move(same));
  return images;
}

// An image that is listed under two labels is drawn in each class.
void keep_shared_images(const Source& source, Parting& parting) {
  std::map<std::string, Rows> held;
  for (const int64_t row : parting.held) held[plain_name(source, row)].push_back(row);
  Rows shared;
  for (const int64_t row : parting.kept) {
    if (const auto same = held.extract(plain_name(source, row)))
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

std::string plain_name(const Source& source, int64_t index) {
  return std::filesystem::path(source.name(index)).lexically_normal();
}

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
