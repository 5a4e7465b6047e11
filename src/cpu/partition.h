// How kiln's own convolutions cut a pass into items, and share them among threads.
#pragma once

#include <omp.h>

#include <atomic>

#include "cpu/simd.h"

namespace kiln::cpu {

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

/// `count` things in even parts, cut at multiples of `grain`. The last part also takes the remainder.
class Partition {
 public:
  Partition(int64_t count, int64_t parts, int64_t grain = 1)
      : count_(count), grain_(grain), parts_(std::max<int64_t>(1, std::min(parts, count / grain))) {}

  static Partition of_about(int64_t size, int64_t count, int64_t grain = 1) {
    return {count, kernels::ceil_div(count, size), grain};
  }

  int64_t parts() const { return parts_; }
  Range operator[](int64_t part) const { return {start(part), start(part + 1)}; }

  int64_t largest() const {
    return std::min(count_, kernels::ceil_div(count_ / grain_, parts_) * grain_ + count_ % grain_);
  }

 private:
  int64_t start(int64_t part) const {
    return part == parts_ ? count_ : count_ / grain_ * part / parts_ * grain_;
  }

  int64_t count_;
  int64_t grain_;
  int64_t parts_;
};

/// Threads that take items as they come free, each with scratch memory of its own.
class Crew {
 public:
  Crew(int64_t items, int64_t floats_each)
      : items_(items),
        workers_(std::min<int64_t>(items, omp_get_max_threads())),
        floats_each_(kernels::ceil_div(floats_each, kLineFloats) * kLineFloats) {}

  int64_t scratch_floats() const { return workers_ * floats_each_; }

  /// Calls body(item, the worker's scratch) for each item.
  template <class Body>
  void run(float* scratch, const Body& body) const {
    std::atomic<int64_t> next = 0;
#pragma omp parallel for schedule(static) if (workers_ > 1)
    for (int64_t worker = 0; worker < workers_; ++worker) {
      for (int64_t item = next++; item < items_; item = next++) body(item, scratch + worker * floats_each_);
    }
  }

 private:
  int64_t items_;
  int64_t workers_;
  int64_t floats_each_;
};

/// A filter's gradient [rows, columns] is a sum over `terms`. It is cut into blocks that stay in the cache,
/// and where those are too few for the threads, the terms are cut into groups whose sums are added last.
class GradientSplit {
 public:
  struct Item {
    Range rows;
    Range columns;
    Range terms;
    float* sum;  ///< The whole gradient, for this item's group.
  };

  GradientSplit(const Partition& rows, const Partition& columns, int64_t terms, int64_t floats)
      : rows_(rows),
        columns_(columns),
        terms_(terms, groups_for(rows.parts() * columns.parts())),
        floats_(floats) {}

  const Partition& rows() const { return rows_; }
  const Partition& columns() const { return columns_; }
  const Partition& terms() const { return terms_; }
  int64_t items() const { return rows_.parts() * columns_.parts() * terms_.parts(); }
  int64_t scratch_floats() const { return (terms_.parts() - 1) * floats_; }

  Item item(int64_t index, float* result, float* scratch) const {
    const int64_t group = index % terms_.parts();
    const int64_t block = index / terms_.parts();
    return {rows_[block / columns_.parts()], columns_[block % columns_.parts()], terms_[group],
            group == 0 ? result : scratch + (group - 1) * floats_};
  }

  void add_groups(float* result, const float* scratch) const {
    if (terms_.parts() == 1) return;
    for_tiles(floats_, [&](int64_t offset, int length) {
      for (int64_t group = 1; group < terms_.parts(); ++group) {
        const float* sum = scratch + (group - 1) * floats_;
#pragma omp simd
        for (int64_t i = offset; i < offset + length; ++i) result[i] += sum[i];
      }
    });
  }

 private:
  // The fewest that leave the threads idle for no more than an eighth of the time.
  static int64_t groups_for(int64_t blocks) {
    const int64_t threads = omp_get_max_threads();
    int64_t groups = 1;
    while (8 * blocks * groups < 7 * kernels::ceil_div(blocks * groups, threads) * threads) ++groups;
    return groups;
  }

  Partition rows_;
  Partition columns_;
  Partition terms_;
  int64_t floats_;
};

}  // namespace kiln::cpu
