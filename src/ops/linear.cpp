#include "kernels/library.h"
#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::MatMul;

Call<MatMul> multiply(Tensor a, Tensor b, MatMul kernel, const Shape& result) {
  kernel.dtype = a.dtype();
  const auto call = emit(a.graph(), kernel).reads(&MatMul::a, a).reads(&MatMul::b, b);
  call.writes(&MatMul::c, {a.dtype(), result});
  return call;
}

}  // namespace

Tensor linear(Tensor x, Tensor weight) {
  check_floating("linear", x);
  check_floating("linear", weight);
  x.graph().check(x.shape().size() >= 2, "linear takes [batch, ...], not {}", to_string(x.shape()));
  const int64_t batch = x.shape()[0];
  const int64_t in = elements(x.shape()) / batch;
  x.graph().check(weight.shape().size() >= 2 && elements(weight.shape()) == weight.shape()[0] * in &&
                      weight.dtype() == x.dtype(),
                  "linear of {} {} needs a weight [out, {}] of that type, not {} {}", name_of(x.dtype()),
                  to_string(x.shape()), in, name_of(weight.dtype()), to_string(weight.shape()));
  const int64_t out = weight.shape()[0];

  const auto backward = [=](Call<MatMul> forward, Gradients& gradients) {
    const Tensor dy = gradients.of(forward[&MatMul::c]);
    if (gradients.wanted(weight)) {
      gradients.add(weight, multiply(dy, x, {.m = out, .n = in, .k = batch, .transpose_a = true},
                                     weight.shape())[&MatMul::c]);
    }
    if (gradients.wanted(x)) {
      gradients.add(x, multiply(dy, weight, {.m = batch, .n = in, .k = out}, x.shape())[&MatMul::c]);
    }
  };
  const auto call = multiply(x, weight, {.m = batch, .n = out, .k = in, .transpose_b = true}, {batch, out});
  call.node().absorb = absorb_reshape<MatMul, &MatMul::c>;
  return call.backward(backward)[&MatMul::c];
}

}  // namespace kiln
