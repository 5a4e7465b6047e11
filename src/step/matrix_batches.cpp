#include "step/matrix_batches.h"

#include <algorithm>
#include <numeric>

#include "runtime/device.h"

namespace kiln {
namespace {

// The unit is a multiply-add of each of the two large products in a Newton-Schulz round. On an H100, moving
// an element for them takes as long as some 256, and starting the round's four launches as 2e9.
constexpr double kElementCost = 256;
constexpr double kBatchCost = 2e9;
// Tensor cores want rows of whole 16-byte vectors.
constexpr int64_t kSideMultiple = 8;

double matrix_cost(int64_t rows, int64_t columns) {
  return static_cast<double>(rows * columns) * (static_cast<double>(std::min(rows, columns)) + kElementCost);
}

double batch_cost(const MatrixBatch& batch) {
  return kBatchCost + static_cast<double>(batch.members.size()) * matrix_cost(batch.rows, batch.columns);
}

// The dearest first, each to the rank that has least.
std::vector<int> owners_of(std::span<const TensorShape> shapes, int ranks) {
  const auto cost_of = [&](size_t i) { return matrix_cost(shapes[i].rows, shapes[i].columns); };
  std::vector<size_t> order(shapes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), cost_of);
  std::vector<double> loads(ranks);
  std::vector<int> owners(shapes.size());
  for (const size_t i : order) {
    const auto least = std::ranges::min_element(loads);
    *least += cost_of(i);
    owners[i] = static_cast<int>(least - loads.begin());
  }
  return owners;
}

MatrixBatch both_in_one(MatrixBatch a, const MatrixBatch& b) {
  a.rows = std::max(a.rows, b.rows);
  a.columns = std::max(a.columns, b.columns);
  a.members.insert(a.members.end(), b.members.begin(), b.members.end());
  return a;
}

bool merge_best_pair(std::vector<MatrixBatch>& batches) {
  double most_saved = 0;
  std::pair<size_t, size_t> best;
  for (size_t j = 0; j < batches.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      if (batches[i].rank != batches[j].rank) continue;
      const double saved =
          batch_cost(batches[i]) + batch_cost(batches[j]) - batch_cost(both_in_one(batches[i], batches[j]));
      if (saved > most_saved) std::tie(most_saved, best) = std::tuple(saved, std::pair(i, j));
    }
  }
  if (most_saved == 0) return false;
  batches[best.first] = both_in_one(batches[best.first], batches[best.second]);
  batches.erase(batches.begin() + static_cast<int64_t>(best.second));
  return true;
}

}  // namespace

std::vector<MatrixBatch> batch_matrices(std::span<const TensorShape> shapes, int ranks, bool pads) {
  const std::vector<int> owners = owners_of(shapes, ranks);
  const auto side = [&](int32_t extent) {
    return static_cast<int64_t>(align_up(extent, pads ? kSideMultiple : 1));
  };
  std::vector<MatrixBatch> batches;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const MatrixBatch alone{side(shapes[i].rows), side(shapes[i].columns), {i}, owners[i]};
    const auto alike = std::ranges::find_if(batches, [&](const MatrixBatch& batch) {
      return batch.rows == alone.rows && batch.columns == alone.columns && batch.rank == alone.rank;
    });
    if (alike != batches.end()) {
      alike->members.push_back(i);
    } else {
      batches.push_back(alone);
    }
  }
  while (pads && merge_best_pair(batches)) {
  }
  return batches;
}

}  // namespace kiln
