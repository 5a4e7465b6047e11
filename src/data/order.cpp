#include "data/order.h"

#include <cmath>

#include "data/class_counts.h"
#include "data/permutation.h"

namespace kiln::data {

SampleOrder::SampleOrder(const Source& source, uint64_t seed, const OrderOptions& options)
    : size_(source.size()), seed_(seed), options_(options) {
  if (!options.is_balanced) return;
  for (auto& [label, members] : images_by_label(source)) members_.push_back(std::move(members));
}

std::vector<int64_t> SampleOrder::from(int64_t epoch, int64_t first, int64_t count) const {
  const Permutation shuffled(size_, Random(seed_, RandomUse::shuffle, epoch));
  std::vector<int64_t> images(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t draw = draw_at(first + i);
    images[i] = options_.is_balanced ? balanced(epoch, draw) : shuffled[draw];
  }
  return images;
}

// An image's copies lie far apart in the batch, and so on different ranks.
int64_t SampleOrder::draw_at(int64_t place) const {
  if (options_.repeats <= 1) return place;
  const int64_t batch = options_.global_batch;
  const auto images = static_cast<int64_t>(std::ceil(static_cast<double>(batch) / options_.repeats));
  return (place / batch * images + place % batch % images) % size_;
}

int64_t SampleOrder::balanced(int64_t epoch, int64_t draw) const {
  const int64_t classes = std::ssize(members_);
  const int64_t round = draw / classes;
  const int64_t group = Permutation(classes, Random(seed_, RandomUse::shuffle, epoch, round))[draw % classes];
  const std::vector<int64_t>& members = members_[group];
  const int64_t pass = round / std::ssize(members);
  const Permutation order(std::ssize(members),
                          Random(seed_, RandomUse::balance, epoch, pass * classes + group));
  return members[order[round % std::ssize(members)]];
}

}  // namespace kiln::data
