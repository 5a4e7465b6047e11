#include "onnx/forms.h"

#include "ops/chain.h"
#include "ops/convolution.h"
#include "ops/layer_norm.h"
#include "ops/pool.h"
#include "ops/primitives/experts.h"
#include "ops/primitives/log_softmax.h"
#include "ops/primitives/response_norm.h"
#include "ops/primitives/softmax.h"
#include "ops/product.h"
#include "ops/rearrange.h"

namespace kiln::onnx {
namespace {

constexpr Order kFirst = Order::channels_first;
constexpr Order kTraced = Order::as_traced;

// One node whose inputs and result all have one order.
void apply(Values& values, const char* op, Order order, const Tensors& inputs, Tensor y,
           const std::vector<Attribute>& attributes = {}) {
  std::vector<Name> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), [&](Tensor input) { return values.get(input, order); });
  values.set(y, values.writer().node(op, names, attributes), order);
}

void translate(const ops::Conv& op, Values& values) {
  const kernels::ConvShape& shape = op.shape;
  const Padding padding = shape.padding;
  apply(values, "Conv", kFirst, {op.x, op.filter}, op.y,
        {{"kernel_shape", Integers{shape.filter_height, shape.filter_width}},
         {"strides", Integers{shape.stride.height, shape.stride.width}},
         {"pads", Integers{padding.top, padding.left, padding.bottom, padding.right}},
         {"dilations", Integers{shape.dilation.height, shape.dilation.width}},
         {"group", int64_t{shape.groups}}});
}

// Its ChannelAffine is the whole batch norm.
void translate(const ops::NormStatistics& /*op*/, Values& /*values*/) {}

void translate(const ops::ChannelAffine& op, Values& values) {
  const ops::Affine& affine = op.affine;
  if (!affine.is_norm())
    return apply(values, "Add", values.order_of(affine.x), {affine.x, affine.shift}, op.y);
  Graph& graph = op.y.graph();
  Writer& writer = values.writer();
  const auto& statistics = *graph.ops().producer(affine.scale)->as<ops::NormStatistics>();
  const auto normalized = [&](const Name& x) {
    return writer.node(
        "BatchNormalization",
        {x, values.get(affine.gamma, kTraced), values.get(affine.beta, kTraced),
         values.get(statistics.running_mean, kTraced), values.get(statistics.running_var, kTraced)},
        {{"epsilon", graph.options().batch_norm_epsilon()}});
  };
  if (op.y.shape().size() == 4) return values.set(op.y, normalized(values.get(affine.x, kFirst)), kFirst);
  const Name rows =
      writer.node("Reshape", {values.get(affine.x, kTraced), writer.integers({-1, op.y.channels()})});
  values.set(op.y, values.reshaped(normalized(rows), op.y, kTraced), kTraced);
}

void translate(const ops::LayerNorm& op, Values& values) {
  apply(values, "LayerNormalization", kTraced, {op.x, op.gamma, op.beta}, op.y, {{"epsilon", op.epsilon}});
}

void translate(const ops::ResponseNorm& op, Values& values) {
  const int size = 2 * op.window.radius + 1;
  apply(values, "LRN", kFirst, {op.x}, op.y,
        {{"size", int64_t{size}},
         {"alpha", op.window.alpha * static_cast<float>(size)},
         {"beta", op.window.beta},
         {"bias", op.window.k}});
}

// A last window that hangs over the edge is written as more padding, which every runtime reads alike.
std::vector<Attribute> window_of(const kernels::PoolShape& shape) {
  const auto after = [](const kernels::PoolAxis& axis) {
    const int needed = axis.start(axis.output - 1) + axis.size - axis.input;
    const bool can_be_even = axis.padding >= needed && axis.padding < needed + axis.stride;
    return can_be_even ? axis.padding : std::max(needed, 0);
  };
  const auto& [dtype, batch, channels, rows, columns] = shape;
  return {{"kernel_shape", Integers{rows.size, columns.size}},
          {"strides", Integers{rows.stride, columns.stride}},
          {"pads", Integers{rows.padding, columns.padding, after(rows), after(columns)}}};
}

void translate(const ops::MaxPool& op, Values& values) {
  apply(values, "MaxPool", kFirst, {op.x}, op.y, window_of(op.shape));
}

void translate(const ops::AveragePool& op, Values& values) {
  if (op.y.shape().size() == 4)
    return apply(values, "AveragePool", kFirst, {op.x}, op.y, window_of(op.shape));
  Writer& writer = values.writer();
  values.set(op.y, writer.node("Flatten", {writer.node("GlobalAveragePool", {values.get(op.x, kFirst)})}),
             kTraced);
}

void translate(const ops::Product& op, Values& values) {
  Writer& writer = values.writer();
  if (!op.form.transpose_b) {
    const Name product = writer.node("MatMul", {values.get(op.a, kTraced), values.get(op.b, kTraced)});
    return values.set(op.c, values.reshaped(product, op.c, kTraced), kTraced);
  }
  const auto matrix = [&](Tensor x) {
    return x.shape().size() == 2 ? values.get(x, kTraced) : writer.node("Flatten", {values.get_flat(x)});
  };
  values.set(op.c, writer.node("Gemm", {matrix(op.a), matrix(op.b)}, {{"transB", int64_t{1}}}), kTraced);
}

void translate(const ops::Reshape& op, Values& values) {
  if (values.is_constant(op.x)) return values.share_constant(op.y, op.x);
  const Shape& shape = op.y.shape();
  const Order order = shape.size() == 4 && shape[1] * shape[2] == 1 ? kFirst : kTraced;
  values.set(op.y, values.reshaped(values.get_flat(op.x), op.y, order), order);
}

void translate(const ops::Permute& op, Values& values) {
  apply(values, "Transpose", kTraced, {op.x}, op.y, {{"perm", Integers(op.axes.begin(), op.axes.end())}});
}

void translate(const ops::Slice& op, Values& values) {
  Writer& writer = values.writer();
  const Order order = values.order_of(op.x);
  const int64_t axis = axis_in(order, op.axis);
  const int64_t extent = op.x.shape()[op.axis];
  const int64_t end = op.begin + op.y.shape()[op.axis];
  const int64_t before = std::max<int64_t>(-op.begin, 0);
  Name value = values.get(op.x, order);
  if (before > 0 || end > extent) {
    Integers pads(2 * op.x.shape().size());
    pads[axis] = before;
    pads[axis + pads.size() / 2] = std::max<int64_t>(end - extent, 0);
    value = writer.node("Pad", {value, writer.integers(pads)});
  }
  if (op.begin > 0 || end < extent)
    value = writer.node("Slice", {value, writer.integers({op.begin + before}),
                                  writer.integers({end + before}), writer.integers({axis})});
  values.set(op.y, value, order);
}

void translate(const ops::Concat& op, Values& values) {
  const Order order = values.order_of(op.parts[0]);
  apply(values, "Concat", order, op.parts, op.y, {{"axis", axis_in(order, op.axis)}});
}

void translate(const ops::Upsample& op, Values& values) {
  Writer& writer = values.writer();
  const auto factor = static_cast<float>(op.factor);
  const Name scales = writer.floats({4}, std::array{1.0F, 1.0F, factor, factor});
  values.set(op.y,
             writer.node("Resize", {values.get(op.x, kFirst), "", scales},
                         {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}),
             kFirst);
}

void translate(const ops::Softmax& op, Values& values) {
  Writer& writer = values.writer();
  const Name x = values.get(op.x, kTraced);
  values.set(op.y,
             writer.node("Softmax",
                         {op.temperature == 1 ? x : writer.node("Div", {x, writer.number(op.temperature)})}),
             kTraced);
}

void translate(const ops::LogSoftmax& op, Values& values) {
  apply(values, "LogSoftmax", kTraced, {op.x}, op.y);
}

void translate(const ops::MixExperts& op, Values& values) {
  const auto [x, shares, y] = op;
  Writer& writer = values.writer();
  const Name parts =
      writer.node("Reshape", {values.get(x, kFirst), writer.integers({0, shares.channels(), -1})});
  const Name row = writer.node("Unsqueeze", {values.get(shares, kTraced), writer.integers({1})});
  values.set(y, values.reshaped(writer.node("MatMul", {row, parts}), y, kFirst), kFirst);
}

template <class... Ops>
bool translate_any_of(const OpNode& node, Values& values) {
  return ((node.as<Ops>() != nullptr && (translate(*node.as<Ops>(), values), true)) || ...);
}

}  // namespace

void translate(const OpNode& op, Values& values) {
  using namespace ops;
  if (translate_any_of<Chain, Largest, ops::Conv, NormStatistics, ChannelAffine, ops::LayerNorm, ResponseNorm,
                       MaxPool, AveragePool, Product, Reshape, Permute, Slice, Concat, Upsample, Softmax,
                       LogSoftmax, MixExperts>(op, values))
    return;
  fail("it has no ONNX form");
}

}  // namespace kiln::onnx
