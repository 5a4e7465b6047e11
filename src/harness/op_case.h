// One description of a case serves every check of it: values, gradients and finite differences, on each back
// end.
#pragma once

#include "harness/check.h"
#include "harness/trial.h"

namespace kiln::harness {

enum class Kind {
  activation,  ///< In the precision under test.
  vector,      ///< fp32.
  constant,    ///< fp32, with no gradient.
};

/// Normal draws.
struct CaseInput {
  Shape shape;
  Kind kind = Kind::activation;
  double mean = 0;
  double deviation = 1;
  bool whole = false;  ///< Rounded to whole numbers, whose products any precision holds exactly.
};

struct OpCase {
  std::string name;
  std::vector<CaseInput> inputs;
  std::function<Tensor(const std::vector<Tensor>&)> trace;
  std::function<reference::Array(const std::vector<reference::Array>&)> oracle;
  bool training = true;
  /// False where an activation follows a rounded value: the sign near zero then depends on the precision.
  bool any_precision = true;
  /// Whether the oracle takes an activation's fp32 values on trust, which are too coarse for finite
  /// differences. Such a case is about the kernels around the activation.
  bool trusts_functor = false;
  /// For a rewrite that would not apply by itself at this size, or on every device.
  CompileOptions compile = {};
  std::optional<int> channel_multiple = {};
  /// Of the sum whose gradients are taken. By default they are `case_weights`.
  Values weights = {};
  bool stops_gradient = false;  ///< So that finite differences would disagree.
};

/// The result, then the gradient of its weighted sum by each input that has one.
using CaseResults = std::vector<Values>;

std::vector<Values> case_inputs(const OpCase& op, DType precision);
/// The weights of that sum.
Values case_weights(int64_t count, DType precision);
CaseResults run_oracle(const OpCase& op, const std::vector<Values>& inputs, DType precision);
CaseResults run_kiln(const OpCase& op, const std::vector<Values>& inputs, DType precision, Device& device,
                     const CompileOptions& options);
/// Of the result alone, compiled as for inference.
double inference_error(Device& device, DType precision, const OpCase& op);

/// Values and gradients against the oracle: fused in each precision, and unfused in fp32.
std::vector<Check> checks_of(const OpCase& op);

}  // namespace kiln::harness
