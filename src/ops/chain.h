#pragma once

#include "ops/formula.h"
#include "ops/internal.h"

namespace kiln::ops {

/// Pointwise arithmetic in one launch. Each function of the algebra records a chain of its own, and a pass
/// joins them. Inputs are broadcast to the `space`. A result that is smaller than the space gets the sums
/// over the axes that it lacks, which must be the same for all such results.
struct Chain {
  /// Keeps only as much of `whole` as the values need.
  Chain(std::string name, Shape extents, const Formula& whole, const std::vector<Expression>& terms,
        Tensors tensors);

  std::string label;
  Shape space;
  Formula formula;
  std::vector<Expression> values;
  Tensors results;             ///< One for each value. Only the chains of a gradient have several.
  bool takes_maximum = false;  ///< In place of sums.

  std::string name() const { return label; }
  std::string attributes() const { return to_string(formula, values); }
  Tensors inputs() const { return formula.inputs(); }
  Tensors outputs() const { return results; }
  Tensors differentiable() const;
  void gradient(Gradients& gradients) const;
  void lower() const;

  bool is_reduced(Tensor tensor) const { return elements(tensor.shape()) < elements(space); }
  /// Bit d is set if `tensor` is repeated, or reduced, along axis d of the space.
  uint64_t missing_axes(Tensor tensor) const;
  /// Nothing if it is past one of the kernel's limits.
  std::optional<kernels::Pointwise> kernel() const;
  /// Whether its gradient is within them too.
  bool gradient_fits() const;

  /// Its activation, if it is just that.
  std::optional<Activation> as_activation() const;
  /// If it just adds `x` to another tensor of the same type, that tensor.
  Tensor added_to(Tensor x) const;
  /// If it just multiplies `x` by another tensor, to a result like x, that tensor.
  Tensor factor_on(Tensor x) const;
};

/// The maxima along the axes on which `y` has an extent of 1.
struct Largest {
  static constexpr const char* kName = "max";
  Tensor x, y;

  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

/// A chain of one result, as large as that.
Chain chain_of(std::string name, const Formula& formula, Expression value, Tensor result);

}  // namespace kiln::ops
