#pragma once

#include "kernels/pool.h"
#include "ops/internal.h"

namespace kiln {

/// The sums of `size` x `size` squares of pixels. It has no gradient.
Tensor sum_pool(Tensor x, int size);

namespace ops {

struct MaxPool {
  static constexpr const char* kName = "max_pool";
  Tensor x, y;
  Tensor winners;  ///< Each maximum's place in its window.
  kernels::PoolShape shape;

  std::string attributes() const;
  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y, winners}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

/// A global one's result has no height and width.
struct AveragePool {
  static constexpr const char* kName = "average_pool";
  Tensor x, y;
  kernels::PoolShape shape;

  std::string attributes() const;
  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

}  // namespace ops
}  // namespace kiln
