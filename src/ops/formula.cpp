#include "ops/formula.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/check.h"

namespace kiln {

using kernels::Code;
using kernels::Statement;

namespace {

Expression operand(const Statement& statement, uint16_t source) {
  return source == Statement::kNumber ? Expression(statement.number) : Expression::at(source);
}

bool has_derivative_at_result(Activation activation) {
  bool has = false;
  activation.visit([&](auto f) { has = kernels::HasDerivativeAtResult<decltype(f)>; });
  return has;
}

struct Spelling {
  std::string name;
  int operands;
};

Spelling spelling_of(const Statement& line, const kernels::OwnFunctor& own) {
  const auto activation = [&] { return name_of(kernels::activation_of(line)); };
  // clang-format off
  switch (line.code) {
    case Code::load:                       return {"load", 0};
    case Code::copy:                       return {"copy", 1};
    case Code::round:                      return {"round", 1};
    case Code::add:                        return {"add", 2};
    case Code::subtract:                   return {"subtract", 2};
    case Code::multiply:                   return {"multiply", 2};
    case Code::divide:                     return {"divide", 2};
    case Code::maximum:                    return {"maximum", 2};
    case Code::minimum:                    return {"minimum", 2};
    case Code::power:                      return {"pow", 2};
    case Code::exp:                        return {"exp", 1};
    case Code::log:                        return {"log", 1};
    case Code::sqrt:                       return {"sqrt", 1};
    case Code::rsqrt:                      return {"rsqrt", 1};
    case Code::abs:                        return {"abs", 1};
    case Code::activate:                   return {activation(), 1};
    case Code::own:                        return {own.name, 1};
    case Code::detach:                     return {"stop_gradient", 1};
    case Code::clamp_below:                return {"clamp_below", 2};
    case Code::clamp_above:                return {"clamp_above", 2};
    case Code::above:                      return {"above", 2};
    case Code::at_least:                   return {"at_least", 2};
    case Code::gate:                       return {"gate", 2};
    case Code::activation_gradient:        return {activation() + "_gradient", 2};
    case Code::activation_result_gradient: return {activation() + "_gradient_at_result", 2};
    case Code::own_gradient:               return {std::string(own.name) + "_gradient", 2};
  }
  // clang-format on
  fail("a statement has no code");
}

}  // namespace

Expression Formula::append(Statement statement) {
  const auto known = std::ranges::find(statements_, statement);
  if (known != statements_.end()) return Expression::at(known - statements_.begin());
  statements_.push_back(statement);
  return Expression::at(statements_.size() - 1);
}

Tensor Formula::loaded_by(Expression term) const {
  const bool loads = !term.is_number() && statements_[term.line].code == Code::load;
  return loads ? inputs_[statements_[term.line].which] : Tensor();
}

Expression Formula::load(Tensor tensor) {
  const auto index = std::ranges::find(inputs_, tensor) - inputs_.begin();
  if (index == std::ssize(inputs_)) inputs_.push_back(tensor);
  return append({.code = Code::load, .which = static_cast<uint8_t>(index)});
}

Expression Formula::apply(Code code, Expression a, Expression b) {
  return append({.code = code, .a = a.line, .b = b.line, .number = a.is_number() ? a.number : b.number});
}

Expression Formula::apply(Activation activation, Expression x) {
  return append(
      {.code = Code::activate, .which = activation.index, .a = x.line, .number = activation.parameter});
}

Expression Formula::apply(const kernels::OwnFunctor& functor, Expression x) {
  own_ = functor;
  return apply(Code::own, x);
}

Expression Formula::power(Expression x, float exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return apply(Code::multiply, x, x);
  if (exponent == -1) return apply(Code::divide, 1, x);
  return apply(Code::power, x, exponent);
}

Expression Formula::round(Expression x, DType dtype) {
  if (dtype == DType::fp32) return x;
  return append({.code = Code::round, .which = static_cast<uint8_t>(dtype), .a = x.line});
}

std::vector<Expression> Formula::include(const Formula& other, const std::vector<Expression>& wanted,
                                         const std::function<Expression(Tensor)>& input) {
  std::vector<bool> needed(other.statements_.size());
  for (const Expression term : wanted) needed[term.line] = true;
  for (size_t i = needed.size(); i-- > 0;) {
    for (const uint16_t source : {other.statements_[i].a, other.statements_[i].b}) {
      if (needed[i] && source != Statement::kNumber) needed[source] = true;
    }
  }
  std::vector<Expression> copies(needed.size(), 0);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    if (const Tensor tensor = other.loaded_by(Expression::at(i))) {
      copies[i] = input ? input(tensor) : load(tensor);
      continue;
    }
    Statement line = other.statements_[i];
    for (uint16_t* source : {&line.a, &line.b}) {
      if (*source != Statement::kNumber) *source = copies[*source].line;
    }
    if (line.code == Code::own || line.code == Code::own_gradient) own_ = other.own_;
    copies[i] = append(line);
  }
  std::vector<Expression> results = wanted;
  for (Expression& term : results) term = copies[term.line];
  return results;
}

// The table of derivatives, with PyTorch's choice at each kink.
std::pair<std::optional<Expression>, std::optional<Expression>> Formula::gradients_of(Statement line,
                                                                                      Expression y,
                                                                                      Expression dy) {
  const Expression a = operand(line, line.a);
  const Expression b = operand(line, line.b);
  const auto times = [&](Expression left, Expression right) { return apply(Code::multiply, left, right); };
  const auto where = [&](Code test, Expression left, Expression right) {
    return apply(Code::gate, apply(test, left, right), dy);
  };
  switch (line.code) {
    case Code::round:
      return {dy, {}};
    case Code::add:
      return {dy, dy};
    case Code::subtract:
      return {dy, times(dy, -1)};
    case Code::multiply:
      return {times(dy, b), times(dy, a)};
    case Code::divide:
      return {apply(Code::divide, dy, b), times(times(apply(Code::divide, dy, b), y), -1)};
    case Code::maximum:
      return {where(Code::above, a, b), where(Code::above, b, a)};
    case Code::minimum:
      return {where(Code::above, b, a), where(Code::above, a, b)};
    case Code::clamp_below:
      return {where(Code::at_least, a, b), {}};
    case Code::clamp_above:
      return {where(Code::at_least, b, a), {}};
    case Code::power:
      return {b.number == 0 ? times(dy, 0) : times(times(power(a, b.number - 1), b), dy), {}};
    case Code::exp:
      return {times(dy, y), {}};
    case Code::log:
      return {apply(Code::divide, dy, a), {}};
    case Code::sqrt:
      return {apply(Code::divide, times(dy, 0.5F), y), {}};
    case Code::rsqrt:
      return {times(times(times(times(y, y), y), -0.5F), dy), {}};
    case Code::abs:
      return {apply(Code::gate, apply(Code::subtract, times(apply(Code::above, a, 0), 2), 1), dy), {}};
    case Code::activate:
      line.b = dy.line;
      line.code = Code::activation_gradient;
      if (has_derivative_at_result(kernels::activation_of(line))) {
        line.a = y.line;
        line.code = Code::activation_result_gradient;
      }
      return {append(line), {}};
    case Code::own:
      return {apply(Code::own_gradient, a, dy), {}};
    default:
      return {};
  }
}

std::vector<std::optional<Expression>> Formula::differentiate(Expression result, Tensor seed, Tensor stored) {
  std::vector<std::optional<Expression>> of_inputs(inputs_.size());
  std::vector<std::optional<Expression>> of_lines(result.line + 1);
  of_lines.back() = load(seed);
  for (size_t i = of_lines.size(); i-- > 0;) {
    const std::optional<Expression> dy = of_lines[i];
    if (!dy) continue;
    const Statement line = statements_[i];
    if (line.code == Code::load) of_inputs[line.which] = dy;
    const auto [da, db] =
        gradients_of(line, stored && i == result.line ? load(stored) : Expression::at(i), *dy);
    for (const auto& [source, term] : {std::pair(line.a, da), std::pair(line.b, db)}) {
      if (source == Statement::kNumber || !term) continue;
      std::optional<Expression>& total = of_lines[source];
      total = total ? apply(Code::add, *total, *term) : *term;
    }
  }
  return of_inputs;
}

std::string to_string(const Formula& formula, const std::vector<Expression>& results) {
  std::vector<int> uses(formula.statements().size());
  for (const Expression result : results) ++uses[result.line];
  for (const Statement& line : formula.statements()) {
    for (const uint16_t source : {line.a, line.b}) {
      if (source != Statement::kNumber) ++uses[source];
    }
  }
  std::vector<std::string> texts;
  std::vector<std::string> parts;
  const auto text_of = [&](Expression term) {
    return term.is_number() ? fmt::format("{:g}", term.number) : texts[term.line];
  };
  for (const Statement& line : formula.statements()) {
    if (line.code == Code::load) {
      texts.push_back(fmt::format("#{}", line.which));
      continue;
    }
    const auto [name, operands] = spelling_of(line, formula.own());
    const std::string second = operands == 2 ? ", " + text_of(operand(line, line.b)) : "";
    std::string text = fmt::format("{}({}{})", name, text_of(operand(line, line.a)), second);
    if (uses[texts.size()] > 1) {  // Written out each time, it could double the text at every line.
      parts.push_back(fmt::format("t{} = {}", parts.size(), text));
      text = fmt::format("t{}", parts.size() - 1);
    }
    texts.push_back(std::move(text));
  }
  for (const Expression result : results) parts.push_back(text_of(result));
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace kiln
