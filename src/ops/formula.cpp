#include "ops/formula.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace kiln {

using kernels::Code;
using kernels::Instruction;

namespace {

Term operand(const Instruction& instruction, uint16_t source) {
  return source == Instruction::kNumber ? Term(instruction.number) : Term::at(source);
}

bool has_derivative_at_result(Activation activation) {
  bool has = false;
  activation.visit([&](auto f) { has = kernels::HasDerivativeAtResult<decltype(f)>; });
  return has;
}

std::string name_of(const Instruction& step, const kernels::OwnFunctor& own) {
  constexpr const char* kNames[] = {
      "load", "copy", "round", "add", "subtract", "multiply", "divide",        "maximum",     "minimum",
      "pow",  "exp",  "log",   "sqrt", "rsqrt",   "abs",      "",              "",            "stop_gradient",
      "clamp_below", "clamp_above", "above", "at_least", "gate", "_gradient", "_gradient_at_result", "_gradient"};
  static_assert(std::size(kNames) == static_cast<size_t>(Code::own_gradient) + 1);
  const std::string name = kNames[static_cast<int>(step.code)];
  if (step.code == Code::own || step.code == Code::own_gradient) return own.name + name;
  const bool activates = step.code == Code::activate || step.code >= Code::activation_gradient;
  return activates ? name_of(kernels::activation_of(step)) + name : name;
}

bool takes_two(Code code) { return (code >= Code::add && code <= Code::power) || code >= Code::clamp_below; }

}  // namespace

Term Formula::append(Instruction instruction) {
  const auto known = std::ranges::find(steps_, instruction);
  if (known != steps_.end()) return Term::at(known - steps_.begin());
  steps_.push_back(instruction);
  return Term::at(steps_.size() - 1);
}

Tensor Formula::loaded_by(Term term) const {
  const bool loads = !term.is_number() && steps_[term.step].code == Code::load;
  return loads ? inputs_[steps_[term.step].which] : Tensor();
}

Term Formula::load(Tensor tensor) {
  const auto index = std::ranges::find(inputs_, tensor) - inputs_.begin();
  if (index == std::ssize(inputs_)) inputs_.push_back(tensor);
  return append({.code = Code::load, .which = static_cast<uint8_t>(index)});
}

Term Formula::apply(Code code, Term a, Term b) {
  return append({.code = code, .a = a.step, .b = b.step, .number = a.is_number() ? a.number : b.number});
}

Term Formula::apply(Activation activation, Term x) {
  return append({.code = Code::activate, .which = activation.index, .a = x.step, .number = activation.parameter});
}

Term Formula::apply(const kernels::OwnFunctor& functor, Term x) {
  own_ = functor;
  return apply(Code::own, x);
}

Term Formula::power(Term x, float exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return apply(Code::multiply, x, x);
  if (exponent == -1) return apply(Code::divide, 1, x);
  return apply(Code::power, x, exponent);
}

Term Formula::round(Term x, DType dtype) {
  if (dtype == DType::fp32) return x;
  return append({.code = Code::round, .which = static_cast<uint8_t>(dtype), .a = x.step});
}

std::vector<Term> Formula::include(const Formula& other, const std::vector<Term>& wanted,
                                   const std::function<Term(Tensor)>& input) {
  std::vector<bool> needed(other.steps_.size());
  for (const Term term : wanted) needed[term.step] = true;
  for (size_t i = needed.size(); i-- > 0;) {
    for (const uint16_t source : {other.steps_[i].a, other.steps_[i].b}) {
      if (needed[i] && source != Instruction::kNumber) needed[source] = true;
    }
  }
  std::vector<Term> copies(needed.size(), 0);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    if (const Tensor tensor = other.loaded_by(Term::at(i))) {
      copies[i] = input ? input(tensor) : load(tensor);
      continue;
    }
    Instruction step = other.steps_[i];
    for (uint16_t* source : {&step.a, &step.b}) {
      if (*source != Instruction::kNumber) *source = copies[*source].step;
    }
    if (step.code == Code::own || step.code == Code::own_gradient) own_ = other.own_;
    copies[i] = append(step);
  }
  std::vector<Term> results = wanted;
  for (Term& term : results) term = copies[term.step];
  return results;
}

// The table of derivatives, with PyTorch's choice at each kink.
std::pair<std::optional<Term>, std::optional<Term>> Formula::gradients_of(Instruction step, Term y, Term dy) {
  const Term a = operand(step, step.a);
  const Term b = operand(step, step.b);
  const auto times = [&](Term left, Term right) { return apply(Code::multiply, left, right); };
  const auto where = [&](Code test, Term left, Term right) {
    return apply(Code::gate, apply(test, left, right), dy);
  };
  switch (step.code) {
    case Code::copy:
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
      step.b = dy.step;
      step.code = Code::activation_gradient;
      if (has_derivative_at_result(kernels::activation_of(step))) {
        step.a = y.step;
        step.code = Code::activation_result_gradient;
      }
      return {append(step), {}};
    case Code::own:
      return {apply(Code::own_gradient, a, dy), {}};
    default:
      return {};
  }
}

std::vector<std::optional<Term>> Formula::differentiate(Term result, Tensor seed, Tensor stored) {
  std::vector<std::optional<Term>> of_inputs(inputs_.size());
  std::vector<std::optional<Term>> of_steps(result.step + 1);
  of_steps.back() = load(seed);
  for (size_t i = of_steps.size(); i-- > 0;) {
    const std::optional<Term> dy = of_steps[i];
    if (!dy) continue;
    const Instruction step = steps_[i];
    if (step.code == Code::load) of_inputs[step.which] = dy;
    const auto [da, db] = gradients_of(step, stored && i == result.step ? load(stored) : Term::at(i), *dy);
    for (const auto& [source, term] : {std::pair(step.a, da), std::pair(step.b, db)}) {
      if (source == Instruction::kNumber || !term) continue;
      std::optional<Term>& total = of_steps[source];
      total = total ? apply(Code::add, *total, *term) : *term;
    }
  }
  return of_inputs;
}

std::string to_string(const Formula& formula, const std::vector<Term>& results) {
  std::vector<int> uses(formula.steps().size());
  for (const Term result : results) ++uses[result.step];
  for (const Instruction& step : formula.steps()) {
    for (const uint16_t source : {step.a, step.b}) {
      if (source != Instruction::kNumber) ++uses[source];
    }
  }
  std::vector<std::string> texts;
  std::vector<std::string> parts;
  const auto text_of = [&](Term term) { return term.is_number() ? fmt::format("{:g}", term.number) : texts[term.step]; };
  for (const Instruction& step : formula.steps()) {
    if (step.code == Code::load) {
      texts.push_back(fmt::format("#{}", step.which));
      continue;
    }
    const std::string second = takes_two(step.code) ? ", " + text_of(operand(step, step.b)) : "";
    std::string text = fmt::format("{}({}{})", name_of(step, formula.own()), text_of(operand(step, step.a)), second);
    if (uses[texts.size()] > 1) {  // Written out each time, it could double the text at every step.
      parts.push_back(fmt::format("t{} = {}", parts.size(), text));
      text = fmt::format("t{}", parts.size() - 1);
    }
    texts.push_back(std::move(text));
  }
  for (const Term result : results) parts.push_back(text_of(result));
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace kiln
