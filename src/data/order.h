#pragma once

#include <vector>

#include "kiln/data.h"

namespace kiln::data {

struct OrderOptions {
  /// How often a global batch holds each of its images, in different crops. An epoch keeps its length.
  double repeats = 1;
  int64_t global_batch = 0;  ///< Needed for that alone.
  /// Whether the classes take turns. Each goes through all of its images before it shows one again.
  bool is_balanced = false;
};

/// Which image each place of a training epoch shows. That depends on the seed, and not on the ranks.
class SampleOrder {
 public:
  SampleOrder(const Source& source, uint64_t seed, const OrderOptions& options);

  /// The images at `count` places in a row.
  std::vector<int64_t> from(int64_t epoch, int64_t first, int64_t count) const;

 private:
  int64_t draw_at(int64_t place) const;
  int64_t balanced(int64_t epoch, int64_t draw) const;

  int64_t size_;
  uint64_t seed_;
  OrderOptions options_;
  std::vector<std::vector<int64_t>> members_;  ///< Of each class that has any, if it is balanced.
};

}  // namespace kiln::data
