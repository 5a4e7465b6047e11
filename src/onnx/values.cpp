#include "onnx/values.h"

#include <algorithm>
#include <numeric>

namespace kiln::onnx {
namespace {

constexpr size_t kImageRank = 4;

int64_t batch_size_of(Graph& graph) { return graph.inputs()[0].shape()[0]; }

}  // namespace

int64_t axis_in(Order order, int64_t axis) {
  return order == Order::as_traced ? axis : std::array{0, 2, 3, 1}[axis];
}

Shape shape_in(Order order, Shape shape) {
  if (order == Order::as_traced) return shape;
  shape.insert(shape.begin(), kImageRank - shape.size(), 1);
  return {shape[0], shape[3], shape[1], shape[2]};
}

Values::Values(Writer& writer, Graph& graph, Graph& twin, const ParameterLayout& layout,
               std::span<const float> weights)
    : writer_(writer), graph_(graph), twin_(twin) {
  for (const TracedParameter& traced : graph.parameters()) {
    const Parameter& parameter = layout.at(traced.spec.name);
    require(parameter.shape == traced.spec.shape, "{} was trained for another size of image", parameter.name);
    constants_[traced.tensor.id()] = {weights.subspan(parameter.offset, parameter.count()), parameter.name};
  }
  for (int id = 0; id < static_cast<int>(graph.value_count()); ++id) {
    const Value& value = graph.value({graph, id});
    if (!value.home || value.home->region != Region::constants || value.type.dtype != DType::fp32) continue;
    const auto* first = reinterpret_cast<const float*>(&graph.constants()[value.home->offset]);
    constants_[id] = {{first, static_cast<size_t>(elements(value.type.shape))}};
  }
}

Order Values::order_of(Tensor tensor) const {
  return is_constant(tensor) ? Order::as_traced : orders_.at(tensor.id());
}

void Values::set(Tensor tensor, Name name, Order order) {
  orders_[tensor.id()] = order;
  names_[{tensor.id(), order}] = std::move(name);
}

Name Values::constant_in(Tensor tensor, Order order) {
  const auto& [values, parameter] = constants_.at(tensor.id());
  const Name name = parameters_written_.insert(parameter).second ? parameter : "";
  const Shape shape = shape_in(order, tensor.shape());
  if (order == Order::as_traced) return writer_.floats(shape, values, name);
  const int64_t channels = shape[1];
  const int64_t pixels = shape[2] * shape[3];
  std::vector<float> moved(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i)
    moved[(i / (pixels * channels) * channels + i % channels) * pixels + i / channels % pixels] = values[i];
  return writer_.floats(shape, moved, name);
}

Name Values::get(Tensor tensor, Order order) {
  Name& name = names_[{tensor.id(), order}];
  if (!name.empty()) return name;
  if (is_constant(tensor)) return name = constant_in(tensor, order);
  if (order == Order::as_traced)
    return name = writer_.node("Transpose", {get(tensor, Order::channels_first)},
                               {{"perm", Integers{0, 2, 3, 1}}});
  Name padded = get(tensor, Order::as_traced);
  Integers front(kImageRank - tensor.shape().size());
  std::iota(front.begin(), front.end(), 0);
  if (!front.empty()) padded = writer_.node("Unsqueeze", {padded, writer_.integers(front)});
  return name = writer_.node("Transpose", {padded}, {{"perm", Integers{0, 3, 1, 2}}});
}

Name Values::get_flat(Tensor tensor) {
  const Shape& shape = tensor.shape();
  const bool is_either = shape.size() == kImageRank && shape[1] * shape[2] == 1;
  return get(tensor, is_either ? order_of(tensor) : Order::as_traced);
}

Integers Values::per_image(Tensor tensor, Order order) {
  const Shape own = shape_in(order, tensor.shape());
  const Shape other = shape_in(order, Tensor(twin_, tensor.id()).shape());
  Integers shares(own.size());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == other.at(axis)) continue;
    shares[axis] = own[axis] / batch_size_of(graph_);
    require(shares[axis] * batch_size_of(graph_) == own[axis] &&
                shares[axis] * batch_size_of(twin_) == other[axis],
            "it has an extent that changes with the batch size, but not in proportion");
  }
  return shares;
}

Name Values::shape_of(Tensor tensor, Order order) {
  const Integers shares = per_image(tensor, order);
  Integers fixed = shape_in(order, tensor.shape());
  for (size_t axis = 0; axis < fixed.size(); ++axis) fixed[axis] *= shares[axis] > 0 ? 0 : 1;
  const Name batch =
      writer_.node("Shape", {get(graph_.inputs()[0], Order::channels_first)}, {{"end", int64_t{1}}});
  return writer_.node("Add",
                      {writer_.node("Mul", {batch, writer_.integers(shares)}), writer_.integers(fixed)});
}

Name Values::reshaped(const Name& value, Tensor tensor, Order order) {
  const Integers shares = per_image(tensor, order);
  Integers extents = shape_in(order, tensor.shape());
  for (size_t axis = 0; axis < extents.size(); ++axis) extents[axis] = shares[axis] > 0 ? -1 : extents[axis];
  const bool can_be_inferred = std::ranges::count(extents, -1) <= 1;
  return writer_.node("Reshape",
                      {value, can_be_inferred ? writer_.integers(extents) : shape_of(tensor, order)});
}

}  // namespace kiln::onnx
