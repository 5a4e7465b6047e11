// A rule that works on whole matrices, in the tensor algebra. An update takes three stages:
//
//   prepare      for each element: from its gradient to its direction
//   transform    for each batch of matrices of one shape: from their directions to other matrices
//   operator()   for each element: takes its place in that result where another rule takes the gradient
//
// Derive from MatrixRule, write `transform`, and replace whichever of the other members you need to.
#pragma once

#include <string>

#include "kiln/ops.h"
#include "kiln/rule.h"

namespace kiln {

/// A batch of a model's tensors, each seen as a matrix: its first axis by all the others. Every tensor here
/// is [matrices, rows, columns]. A batch depends on the number of ranks, so keep its matrices apart.
class MatrixStep {
 public:
  enum class Start { zeros, identity };

  virtual ~MatrixStep() = default;

  virtual int64_t rows() const = 0;
  virtual int64_t columns() const = 0;

  /// In fp32. `transform` sees them before its update, and `refresh` after.
  virtual Tensor weights() = 0;

  /// An fp32 matrix that each tensor keeps from step to step. What you assign to it is kept, unless the step
  /// is skipped.
  virtual Tensor& state(const std::string& name, int64_t rows, int64_t columns, Start start) = 0;
  Tensor& state(const std::string& name) { return state(name, rows(), columns(), Start::zeros); }

  /// As in StepScalars, but tensors with no axes.
  virtual Tensor count() = 0;
  Tensor bias_correction(float beta) { return 1 - exp(count() * std::log(beta)); }
};

/// Liberties that make a rule's `transform` cheaper.
struct MatrixTraits {
  /// Rows and columns of zeros change nothing else in its result, so on a GPU shapes may be padded to share a
  /// batch. It cannot then use MatrixStep's `state` or `weights`.
  bool allows_padding = false;
  /// Its directions and its result may be rounded to bf16 when that is the run's precision. Otherwise they
  /// are fp32.
  bool allows_bf16 = false;
};

/// A rule may also have `int interval() const` and `void refresh(MatrixStep&) const`, which works on its
/// state after updates 1, 1 + interval and so on, and costs nothing in between.
struct MatrixRule {
  static constexpr MatrixTraits kTraits{};

  struct State {};

  /// The other tensors take RuleDefaults::fallback. A filter is [out, height, width, in].
  static bool fits(const Shape& shape) { return shape.size() >= 2; }

  /// What it does to its State is kept.
  KILN_HOST_DEVICE float prepare(State& /*state*/, float gradient, StepScalars /*step*/) const {
    return gradient;
  }

  KILN_HOST_DEVICE void operator()(float& weight, float transformed, StepScalars step) const {
    weight -= step.lr * (transformed + step.weight_decay * weight);
  }
};

}  // namespace kiln
