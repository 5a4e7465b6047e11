// Which rank transforms each of a rule's matrices, and in which batch.
#pragma once

#include <span>
#include <vector>

#include "kiln/rule.h"

namespace kiln {

struct MatrixBatch {
  int64_t rows;
  int64_t columns;
  std::vector<size_t> members;  ///< Places among the shapes.
  int rank;

  int64_t matrix_size() const { return rows * columns; }
  int64_t size() const { return std::ssize(members) * matrix_size(); }
};

/// The batches of every rank. They depend on the arguments alone, so all ranks find the same. With `pads`,
/// shapes share a batch wherever the zeros cost a GPU less than the launches that they save.
std::vector<MatrixBatch> batch_matrices(std::span<const TensorShape> shapes, int ranks, bool pads);

}  // namespace kiln
