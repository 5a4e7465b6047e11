// Ops that cut a tensor along an axis, or join several. Each sees a matrix whose rows begin at that axis.
#include "kernels/elementwise.h"
#include "ops/rearrange.h"

namespace kiln {
namespace {

int row_length(Tensor x, int axis) {
  return static_cast<int>(elements(Shape(x.shape().begin() + axis, x.shape().end())));
}

}  // namespace

void ops::Concat::gradient(Gradients& gradients) const {
  const Tensor dy = gradients.of(y);
  int64_t begin = 0;
  for (const Tensor part : parts) {
    if (gradients.wanted(part)) gradients.add(part, record(Slice{dy, like(part), axis, begin}).y);
    begin += part.shape()[axis];
  }
}

void ops::Concat::lower() const {
  using K = kernels::Concat;
  const auto call = emit(y.graph(), K{.dtype = y.dtype(),
                                      .rows = elements(Shape(y.shape().begin(), y.shape().begin() + axis)),
                                      .count = static_cast<int>(parts.size())});
  for (size_t i = 0; i < parts.size(); ++i) {
    call->starts[i + 1] = call->starts[i] + row_length(parts[i], axis);
    call.reads(&K::parts, i, parts[i]);
  }
  call.writes(&K::y, y);
}

void ops::Slice::gradient(Gradients& gradients) const {
  gradients.add(x, record(Slice{gradients.of(y), like(x), axis, -begin}).y);
}

void ops::Slice::lower() const {
  using K = kernels::PadChannels;
  const K kernel{.dtype = x.dtype(),
                 .rows = elements(Shape(x.shape().begin(), x.shape().begin() + axis)),
                 .x_channels = row_length(x, axis),
                 .y_channels = row_length(y, axis),
                 .before = static_cast<int>(-begin * row_length(x, axis + 1))};
  emit(x.graph(), kernel).reads(&K::x, x).writes(&K::y, y);
}

Tensor pad_channels(Tensor x, int before, int after) {
  check_floating("pad_channels", x);
  x.graph().check(!x.shape().empty(), "pad_channels cannot pad a scalar");
  Shape shape = x.shape();
  shape.back() += before + after;
  x.graph().check(shape.back() > 0, "pad_channels by {} and {} leaves nothing of {}", before, after,
                  to_string(x.shape()));
  const int axis = checked_axis("pad_channels", x, -1);
  return record(ops::Slice{x, x.graph().temporary({x.dtype(), shape}), axis, -before}).y;
}

Tensor slice(Tensor x, int axis, int64_t begin, int64_t end) {
  check_floating("slice", x);
  axis = checked_axis("slice", x, axis);
  Shape shape = x.shape();
  const int64_t first = begin < 0 ? begin + shape[axis] : begin;
  const int64_t last = end < 0 ? end + shape[axis] : end;
  x.graph().check(first >= 0 && first < last && last <= shape[axis],
                  "slice cannot take {} to {} along axis {} of {}", begin, end, axis, to_string(shape));
  shape[axis] = last - first;
  return shape == x.shape() ? x
                            : record(ops::Slice{x, x.graph().temporary({x.dtype(), shape}), axis, first}).y;
}

Tensor concat(const Tensors& parts, int axis) {
  require(!parts.empty(), "concat was given no tensors");
  for (const Tensor part : parts) check_floating("concat", part);
  const Tensor first = parts[0];
  axis = checked_axis("concat", first, axis);
  TensorType type = type_of(first);
  for (const Tensor part : std::span(parts).subspan(1)) {
    Shape expected = first.shape();
    if (part.shape().size() == expected.size()) expected[axis] = part.shape()[axis];
    first.graph().check(part.shape() == expected, "concat along axis {} cannot join {} and {}", axis,
                        to_string(first.shape()), to_string(part.shape()));
    type.shape[axis] += expected[axis];
    if (part.dtype() != type.dtype) type.dtype = DType::fp32;
  }

  Tensors joined;
  for (const Tensor part : parts) {
    if (joined.size() == kernels::Concat::kMaxParts) joined = {concat(joined, axis)};
    joined.push_back(cast(part, type.dtype));
  }
  return joined.size() == 1 ? first : record(ops::Concat{joined, first.graph().temporary(type), axis}).y;
}

}  // namespace kiln
