#pragma once

#include <cmath>

#include "kiln/dtype.h"
#include "kiln/shape.h"

namespace kiln {

// Or the functions of these names for tensors would hide the ones for numbers.
using std::abs, std::exp, std::log, std::pow, std::sqrt, std::tanh;

class Graph;

/// A handle to a value in the graph being traced. It has a shape and a type but no data: calling an op
/// records it, and the whole step runs later as one plan. Cheap to copy.
class Tensor {
 public:
  Tensor() = default;  ///< No tensor, for an operand that is left out.
  Tensor(Graph& graph, int id) : graph_(&graph), id_(id) {}

  const Shape& shape() const;
  DType dtype() const;
  /// The last extent.
  int channels() const { return static_cast<int>(shape().back()); }

  Graph& graph() const { return *graph_; }
  int id() const { return id_; }

  explicit operator bool() const { return graph_ != nullptr; }
  bool operator==(const Tensor&) const = default;

 private:
  Graph* graph_ = nullptr;
  int id_ = -1;
};

}  // namespace kiln
