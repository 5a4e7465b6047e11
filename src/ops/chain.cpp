#include "ops/chain.h"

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

// A launch sums over one set of axes: that of the largest input that was broadcast. The gradient of an input
// that was broadcast in another way is summed as far as that set allows, and finished by a second launch.
Tensor first_sum_for(const Chain& chain, Tensor input) {
  Tensor largest;
  for (const Tensor other : chain.results) {
    if (chain.is_reduced(other) && (!largest || elements(other.shape()) > elements(largest.shape())))
      largest = other;
  }
  const uint64_t own = chain.missing_axes(input);
  if (own == 0 || own == chain.missing_axes(largest)) return like(input);
  const bool shares = (chain.missing_axes(largest) & ~own) == 0;
  return input.graph().temporary({DType::fp32, shares ? largest.shape() : chain.space});
}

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

  std::vector<Expression> computed;
  Tensors written;
  Tensors terms;
  for (size_t i = 0; i < whole.values.size(); ++i) {
    const Tensor input = whole.results[i];
    const auto serves = [&](Tensor tensor) { return type_of(tensor) == type_of(input); };
    const auto twin = static_cast<size_t>(std::ranges::find(computed, whole.values[i]) - computed.begin());
    if (whole.formula.loaded_by(whole.values[i]) == dy && serves(dy) && !is_reduced(dy)) {
      terms.push_back(dy);
    } else if (twin < computed.size() && serves(written[twin])) {
      terms.push_back(written[twin]);
    } else {
      computed.push_back(whole.values[i]);
      terms.push_back(written.emplace_back(first_sum_for(whole, input)));
    }
  }
  if (!computed.empty()) record(Chain(whole.label, space, whole.formula, computed, written));
  for (size_t i = 0; i < terms.size(); ++i)
    gradients.add(whole.results[i], finish_sum(terms[i], whole.results[i]));
}

std::optional<Activation> Chain::as_activation() const {
  const auto& lines = formula.statements();
  if (lines.size() != 2 || lines[1].code != Code::activate) return std::nullopt;
  if (type_of(results[0]) != type_of(inputs()[0])) return std::nullopt;
  return kernels::activation_of(lines[1]);
}

Tensor Chain::added_to(Tensor x) const {
  const Tensors& both = formula.inputs();
  if (formula.statements().size() != 3 || formula.statements()[2].code != Code::add || both.size() != 2)
    return {};
  const Tensor other = both[0] == x ? both[1] : both[0];
  return type_of(other) == type_of(x) && type_of(results[0]) == type_of(x) ? other : Tensor();
}

}  // namespace kiln::ops
