// One description of a case serves every check of it: values, gradients and finite differences, on each back
// end.
#pragma once

#include "selftest/trial.h"

namespace kiln::selftest {

struct CaseInput {
  enum class Kind {
    activation,  ///< In the precision under test.
    vector,      ///< fp32.
    constant,    ///< fp32, with no gradient.
  };

  Shape shape;
  Kind kind = Kind::activation;
  double mean = 0;
  double deviation = 1;
};

struct OpCase {
  std::string name;
  std::vector<CaseInput> inputs;
  std::function<Tensor(const std::vector<Tensor>&)> trace;
  std::function<reference::Array(const std::vector<reference::Array>&)> oracle;
  bool training = true;
  /// False where an activation follows a rounded value: the sign near zero then depends on the precision.
  bool any_precision = true;
};

std::vector<OpCase> op_cases();
/// Each public activation against its own formula. They are among op_cases().
std::vector<OpCase> named_activation_cases();
/// Every activation in every kernel that it joins. Their oracle has the functor's own fp32 values, which are
/// too coarse to take finite differences of.
std::vector<OpCase> fused_activation_cases();

/// The result, then the gradient of its weighted sum by each input that has one.
using CaseResults = std::vector<Values>;

std::vector<Values> case_inputs(const OpCase& op, DType precision);
/// The weights of that sum.
Values case_weights(int64_t count, DType precision);
CaseResults run_oracle(const OpCase& op, const std::vector<Values>& inputs, DType precision);
CaseResults run_kiln(const OpCase& op, const std::vector<Values>& inputs, DType precision, Device& device,
                     const CompileOptions& options);

}  // namespace kiln::selftest
