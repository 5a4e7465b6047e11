// Pointwise arithmetic as a list of statements, and its derivatives.
#pragma once

#include <functional>
#include <optional>

#include "graph/op.h"
#include "kernels/pointwise.h"

namespace kiln {

/// The value of one of a formula's statements, or a number.
struct Expression {
  Expression(float value) : number(value) {}

  static Expression at(size_t line) {
    Expression term(0);
    term.line = static_cast<uint16_t>(line);
    return term;
  }

  bool is_number() const { return line == kernels::Statement::kNumber; }
  bool operator==(const Expression&) const = default;

  uint16_t line = kernels::Statement::kNumber;
  float number;
};

/// It holds each statement once, so equal expressions are the same Expression.
class Formula {
 public:
  const std::vector<kernels::Statement>& statements() const { return statements_; }
  const Tensors& inputs() const { return inputs_; }
  const kernels::OwnFunctor& own() const { return own_; }
  /// The tensor that `term` loads, if that is all that it does.
  Tensor loaded_by(Expression term) const;

  Expression load(Tensor tensor);
  /// One of `a` and `b` may be a number.
  Expression apply(kernels::Code code, Expression a, Expression b = 0);
  Expression apply(Activation activation, Expression x);
  /// A formula has room for one such functor.
  Expression apply(const kernels::OwnFunctor& functor, Expression x);
  Expression power(Expression x, float exponent);
  Expression round(Expression x, DType dtype);

  /// Copies in what `wanted` of `other` needs, and returns those terms' copies. `input` gives the value of
  /// each tensor that `other` loads; by default it is loaded here too.
  std::vector<Expression> include(const Formula& other, const std::vector<Expression>& wanted,
                                  const std::function<Expression(Tensor)>& input = {});

  /// Adds the statements that take `seed`, the gradient of `result`, back to each of the inputs so far. They
  /// compute again whatever they need, but for the result itself if it is `stored`.
  std::vector<std::optional<Expression>> differentiate(Expression result, Tensor seed, Tensor stored = {});

 private:
  Expression append(kernels::Statement statement);
  std::pair<std::optional<Expression>, std::optional<Expression>> gradients_of(kernels::Statement line,
                                                                               Expression y, Expression dy);

  std::vector<kernels::Statement> statements_;
  Tensors inputs_;
  kernels::OwnFunctor own_;
};

inline std::string name_of(Activation activation) { return is_relu(activation) ? "relu" : activation.name(); }

/// Such as "multiply(#0, sigmoid(#1))", where the numbers are those of the inputs.
std::string to_string(const Formula& formula, const std::vector<Expression>& results);

}  // namespace kiln
