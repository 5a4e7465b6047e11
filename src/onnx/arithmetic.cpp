// Pointwise formulas and reductions.
#include <numbers>

#include "onnx/forms.h"
#include "ops/chain.h"

namespace kiln::onnx {
namespace {

using kernels::Code;

// Opset 17 has neither Gelu nor Mish.
Name activated(Writer& writer, Activation activation, const Name& x) {
  using namespace activations;
  const auto times_x = [&](const Name& gate) { return writer.node("Mul", {x, gate}); };
  if (is_identity(activation)) return x;
  if (is_relu(activation)) return writer.node("Relu", {x});
  if (activation.is<Rectifier>()) return writer.node("LeakyRelu", {x}, {{"alpha", activation.parameter}});
  if (activation.is<Relu6>()) return writer.node("Clip", {x, writer.number(0), writer.number(6)});
  if (activation.is<Sigmoid>()) return writer.node("Sigmoid", {x});
  if (activation.is<Tanh>()) return writer.node("Tanh", {x});
  if (activation.is<Softplus>()) return writer.node("Softplus", {x});
  if (activation.is<Silu>()) return times_x(writer.node("Sigmoid", {x}));
  if (activation.is<HardSigmoid>()) return writer.node("HardSigmoid", {x}, {{"alpha", 1.0F / 6}});
  if (activation.is<HardSwish>()) return writer.node("HardSwish", {x});
  if (activation.is<Mish>()) return times_x(writer.node("Tanh", {writer.node("Softplus", {x})}));
  require(activation.is<Gelu>(), "it has no ONNX form");
  const Name erf = writer.node("Erf", {writer.node("Div", {x, writer.number(std::numbers::sqrt2_v<float>)})});
  return writer.node("Mul", {times_x(writer.node("Add", {erf, writer.number(1)})), writer.number(0.5F)});
}

// `earlier` are the values of the statements before it.
Name computed(Writer& writer, const kernels::Statement& statement, const std::vector<Name>& earlier) {
  static const std::map<Code, const char*> of_one{
      {Code::exp, "Exp"}, {Code::log, "Log"}, {Code::sqrt, "Sqrt"}, {Code::abs, "Abs"}};
  static const std::map<Code, const char*> of_two{
      {Code::add, "Add"},     {Code::subtract, "Sub"},    {Code::multiply, "Mul"},
      {Code::divide, "Div"},  {Code::maximum, "Max"},     {Code::clamp_below, "Max"},
      {Code::minimum, "Min"}, {Code::clamp_above, "Min"}, {Code::power, "Pow"}};
  const auto operand = [&](uint16_t line) {
    return line == kernels::Statement::kNumber ? writer.number(statement.number) : earlier[line];
  };
  const Code code = statement.code;
  Name a = operand(statement.a);
  if (of_one.contains(code)) return writer.node(of_one.at(code), {a});
  if (of_two.contains(code)) return writer.node(of_two.at(code), {a, operand(statement.b)});
  if (code == Code::rsqrt) return writer.node("Reciprocal", {writer.node("Sqrt", {a})});
  if (code == Code::activate) return activated(writer, kernels::activation_of(statement), a);
  if (code == Code::at_least)
    return writer.node("Cast", {writer.node("GreaterOrEqual", {a, operand(statement.b)})},
                       {{"to", int64_t{1}}});
  require(code == Code::copy || code == Code::round || code == Code::detach, "it has no ONNX form");
  return a;
}

// That of the largest image among the inputs, which it would cost most to transpose.
Order order_for(const ops::Chain& chain, const Values& values) {
  Tensor largest;
  for (const Tensor input : chain.inputs()) {
    const bool is_image = input.shape().size() == 4 && chain.space.size() == 4 && !values.is_constant(input);
    if (is_image && (!largest || elements(input.shape()) > elements(largest.shape()))) largest = input;
  }
  return largest ? values.order_of(largest) : Order::as_traced;
}

Integers axes_reduced(const Shape& space, Tensor result, Order order) {
  Integers axes;
  for (int64_t axis = 0; axis < std::ssize(space); ++axis) {
    if (result.shape()[axis] < space[axis]) axes.push_back(axis_in(order, axis));
  }
  std::ranges::sort(axes);
  return axes;
}

void reduce(const char* op, Tensor x, Tensor y, Values& values) {
  const Order order = values.order_of(x);
  const Integers axes = axes_reduced(x.shape(), y, order);
  const Name input = values.get(x, order);
  values.set(y, axes.empty() ? input : values.writer().node(op, {input}, {{"axes", axes}}), order);
}

}  // namespace

void translate(const ops::Largest& op, Values& values) { reduce("ReduceMax", op.x, op.y, values); }

void translate(const ops::Chain& chain, Values& values) {
  const Tensor result = chain.results.at(0);
  if (chain.label == "mean") return reduce("ReduceMean", chain.inputs()[0], result, values);
  Writer& writer = values.writer();
  const Order order = order_for(chain, values);
  std::vector<Name> lines;
  Shape covered;
  for (const kernels::Statement& statement : chain.formula.statements()) {
    if (statement.code != Code::load) {
      lines.push_back(computed(writer, statement, lines));
      continue;
    }
    const Tensor input = chain.formula.inputs()[statement.which];
    covered = broadcast_shape("export", result.graph(), covered, input.shape());
    lines.push_back(values.get(input, order));
  }
  Name value = lines[chain.values[0].line];
  if (chain.is_reduced(result)) {
    value = writer.node("ReduceSum", {value, writer.integers(axes_reduced(chain.space, result, order))});
  } else if (covered != result.shape()) {
    value = writer.node("Expand", {value, values.shape_of(result, order)});
  }
  values.set(result, value, order);
}

}  // namespace kiln::onnx
