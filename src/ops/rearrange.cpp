// A reshape is a copy on its own, and costs nothing next to a transposition or after a matrix product: those
// kernels do not mind what shape their operands claim.
#include "kernels/rearrange.h"

#include "ops/tail.h"

namespace kiln {
namespace {

using kernels::Convert;
using kernels::Transpose;
using kernels::Upsample;

bool absorb_transpose(Node& self, Node& consumer) {
  if (!Call<Transpose>::match(consumer)) return false;
  const Tensor x = Call<Convert>(self)[&Convert::x];
  self = consumer;
  Call<Transpose>(self).reads(&Transpose::x, x);
  return true;
}

void transpose_backward(Call<Transpose> forward, Gradients& gradients) {
  const Tensor x = forward[&Transpose::x];
  const Tensor dy = gradients.of(forward[&Transpose::y]);
  Transpose back = forward.kernel();
  std::swap(back.rows, back.columns);
  gradients.add(x, emit(x.graph(), back).reads(&Transpose::x, dy).writes(&Transpose::y, type_of(x)));
}

void upsample_backward(Call<Upsample> forward, Gradients& gradients) {
  const Tensor y = forward[&Upsample::y];
  const Activation activation = forward->activation;
  const Tensor g = activation.is<kernels::Rectifier>()
                       ? gradient_before_activation(y, activation.parameter, gradients)
                       : gradient_before_activation(
                             y, activation, forward.writes(&Upsample::derivatives, type_of(y)), gradients);
  gradients.add(forward[&Upsample::residual], g);
  gradients.add(forward[&Upsample::x], sum_pool(g, forward->factor));
}

}  // namespace

Tensor result_of_reshape(Node& node) {
  const auto copy = Call<Convert>::match(node);
  return copy && (*copy)->from == (*copy)->to && (*copy)->factor == 1 ? (*copy)[&Convert::y] : Tensor();
}

Tensor reshape(Tensor x, const Shape& shape) {
  check_floating("reshape", x);
  x.graph().check(elements(shape) == elements(x.shape()), "cannot reshape {} to {}", to_string(x.shape()),
                  to_string(shape));
  if (shape == x.shape()) return x;
  const Tensor y = x.graph().temporary({x.dtype(), shape});
  const Call<Convert> copy(copy_into(y, x));
  copy.backward(
      [x, y](Call<Convert>, Gradients& gradients) { gradients.add(x, reshape(gradients.of(y), x.shape())); });
  copy.node().absorb = absorb_transpose;
  return y;
}

Tensor transpose(Tensor x) {
  check_floating("transpose", x);
  Shape shape = x.shape();
  x.graph().check(shape.size() >= 2, "transpose takes [..., rows, columns], not {}", to_string(shape));
  const int64_t rows = shape.end()[-2];
  const int64_t columns = shape.back();
  std::swap(shape.end()[-2], shape.back());
  const Transpose kernel{
      .dtype = x.dtype(), .matrices = elements(shape) / (rows * columns), .rows = rows, .columns = columns};
  const auto call = emit(x.graph(), kernel).reads(&Transpose::x, x).backward(transpose_backward);
  call.node().absorb = absorb_reshape<Transpose, &Transpose::y>;
  return call.writes(&Transpose::y, {x.dtype(), shape});
}

Tensor upsample_nearest(Tensor x, int factor) {
  check_image("upsample_nearest", x);
  x.graph().check(factor >= 1, "upsample_nearest has the factor {}", factor);
  const Upsample kernel{.dtype = x.dtype(),
                        .batch = x.shape()[0],
                        .height = static_cast<int>(x.shape()[1]) * factor,
                        .width = static_cast<int>(x.shape()[2]) * factor,
                        .channels = x.channels(),
                        .factor = factor};
  const auto call = emit(x.graph(), kernel).reads(&Upsample::x, x).backward(upsample_backward);
  call.node().absorb = absorb_tail<Upsample>;
  return call.writes(&Upsample::y, {x.dtype(), {kernel.batch, kernel.height, kernel.width, kernel.channels}});
}

}  // namespace kiln
