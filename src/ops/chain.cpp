#include "ops/chain.h"

#include <map>

namespace kiln::ops {

using kernels::Code;

namespace {

// The gradients of the inputs that are `wanted`, each to a tensor of the input's type.
Chain gradient_chain(const Chain& forward, Tensor dy, Tensor stored,
                     const std::function<bool(Tensor)>& wanted) {
  Formula formula = forward.formula;
  const std::vector<std::optional<Expression>> found = formula.differentiate(forward.values[0], dy, stored);
  std::vector<Expression> values;
  Tensors inputs;
  for (size_t i = 0; i < found.size(); ++i) {
    const std::optional<Expression>& value = found[i];
    if (!value || !wanted(formula.inputs()[i])) continue;
    values.push_back(*value);
    inputs.push_back(formula.inputs()[i]);
  }
  return {forward.label + "_gradient", forward.space, formula, values, inputs};
}

size_t bytes_read(const Chain& chain) {
  size_t bytes = 0;
  for (const Tensor input : chain.inputs()) bytes += type_of(input).bytes();
  return bytes;
}

// A launch sums over one set of axes. The main one's is that of the largest input that was broadcast, and it
// also takes any gradient that a small launch can finish from there. The others are computed apart, since
// reading their operands again costs less than storing a term for every place.
struct GradientLaunches {
  struct Launch {
    std::vector<Expression> values;
    Tensors results;
  };

  explicit GradientLaunches(const Chain& gradient) : whole(gradient) {
    for (const Tensor input : whole.results) {
      if (whole.is_reduced(input) && (!largest || elements(input.shape()) > elements(largest.shape())))
        largest = input;
    }
  }

  // Returns where `value` will be, summed at least part of the way to the shape of `input`.
  Tensor add(Expression value, Tensor input) {
    const uint64_t own = whole.missing_axes(input);
    const uint64_t summed = own == 0 ? 0 : whole.missing_axes(largest);
    const bool in_main = (summed & ~own) == 0;
    const TensorType type =
        in_main && own != summed ? TensorType{DType::fp32, largest.shape()} : type_of(input);
    Launch& launch = by_axes[in_main ? kMain : own];
    for (size_t i = 0; i < launch.values.size(); ++i) {
      if (launch.values[i] == value && type_of(launch.results[i]) == type) return launch.results[i];
    }
    launch.values.push_back(value);
    return launch.results.emplace_back(input.graph().temporary(type));
  }

  void record_all() const {
    for (const auto& [axes, launch] : by_axes)
      record(Chain(whole.label, whole.space, whole.formula, launch.values, launch.results));
  }

  static constexpr uint64_t kMain = ~uint64_t{0};  // It runs last, so that it can overwrite an operand.

  const Chain& whole;
  Tensor largest;
  std::map<uint64_t, Launch> by_axes;
};

Tensor finish_sum(Tensor partial, Tensor input) {
  if (type_of(partial) == type_of(input)) return partial;
  Formula formula;
  const Expression value = formula.load(partial);
  return record(Chain("sum", partial.shape(), formula, {value}, {like(input)})).results[0];
}

}  // namespace

Chain::Chain(std::string name, Shape extents, const Formula& whole, const std::vector<Expression>& terms,
             Tensors tensors)
    : label(std::move(name)),
      space(std::move(extents)),
      values(formula.include(whole, terms)),
      results(std::move(tensors)) {}

Chain chain_of(std::string name, const Formula& formula, Expression value, Tensor result) {
  return {std::move(name), result.shape(), formula, {value}, {result}};
}

uint64_t Chain::missing_axes(Tensor tensor) const {
  const size_t added = space.size() - std::min(space.size(), tensor.shape().size());
  uint64_t axes = 0;
  for (size_t axis = 0; axis < space.size(); ++axis) {
    const int64_t extent = axis < added ? 1 : *(tensor.shape().end() - static_cast<int>(space.size() - axis));
    if (extent < space[axis]) axes |= uint64_t{1} << axis;
  }
  return axes;
}

Tensors Chain::differentiable() const {
  return gradient_chain(*this, results[0], {}, [](Tensor) { return true; }).results;
}

bool Chain::gradient_fits() const {
  return gradient_chain(*this, results[0], {}, [](Tensor) { return true; }).kernel().has_value();
}

// Backward keeps none of the values between the inputs and the result. It computes them again.
void Chain::gradient(Gradients& gradients) const {
  const Tensor dy = gradients.of(results[0]);
  const auto wanted = [&](Tensor input) { return gradients.wanted(input); };
  Chain whole = gradient_chain(*this, dy, {}, wanted);
  if (!is_reduced(results[0])) {
    // The result is likely to be kept for its reader anyway.
    Chain from_result = gradient_chain(*this, dy, results[0], wanted);
    if (bytes_read(from_result) <= bytes_read(whole) && from_result.kernel()) whole = std::move(from_result);
  }

  GradientLaunches launches(whole);
  Tensors terms;
  for (size_t i = 0; i < whole.values.size(); ++i) {
    const Tensor input = whole.results[i];
    const bool is_dy = whole.formula.loaded_by(whole.values[i]) == dy && type_of(dy) == type_of(input);
    terms.push_back(is_dy && !is_reduced(dy) ? dy : launches.add(whole.values[i], input));
  }
  launches.record_all();
  for (size_t i = 0; i < terms.size(); ++i)
    gradients.add(whole.results[i], finish_sum(terms[i], whole.results[i]));
}

std::optional<Activation> Chain::as_activation() const {
  const auto& lines = formula.statements();
  if (lines.size() != 2 || lines[1].code != Code::activate) return std::nullopt;
  if (type_of(results[0]) != type_of(inputs()[0])) return std::nullopt;
  return kernels::activation_of(lines[1]);
}

Tensor Chain::factor_on(Tensor x) const {
  const Tensors& both = formula.inputs();
  if (formula.statements().size() != 3 || formula.statements()[2].code != Code::multiply || both.size() != 2)
    return {};
  return type_of(results[0]) == type_of(x) ? both[both[0] == x ? 1 : 0] : Tensor();
}

Tensor Chain::added_to(Tensor x) const {
  const Tensors& both = formula.inputs();
  if (formula.statements().size() != 3 || formula.statements()[2].code != Code::add || both.size() != 2)
    return {};
  const Tensor other = both[0] == x ? both[1] : both[0];
  return type_of(other) == type_of(x) && type_of(results[0]) == type_of(x) ? other : Tensor();
}

}  // namespace kiln::ops
