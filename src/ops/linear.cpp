#include "kernels/library.h"
#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::MatMul;

// Both tensors are taken as matrices: x as [batch, in], and the weight as [out, in].
struct LinearOp {
  static constexpr const char* kName = "linear";
  Tensor x, weight, y;

  Tensors inputs() const { return {x, weight}; }
  Tensors outputs() const { return {y}; }
  int64_t batch() const { return y.shape()[0]; }
  int64_t out() const { return y.shape()[1]; }
  int64_t in() const { return elements(x.shape()) / batch(); }
  MatMul kernel() const {
    return {.dtype = x.dtype(), .m = batch(), .n = out(), .k = in(), .transpose_b = true};
  }
  double flops() const { return kernel().flops(); }

  void gradient(Gradients& gradients) const {
    const Tensor dy = gradients.of(y);
    const auto multiply = [&](Tensor of, Tensor by, const MatMul& product) {
      if (!gradients.wanted(of)) return;
      const Tensor result = like(of);
      record_launch(Draft(product).reads(&MatMul::a, dy).reads(&MatMul::b, by).writes(&MatMul::c, result));
      gradients.add(of, result);
    };
    multiply(weight, x, {.dtype = x.dtype(), .m = out(), .n = in(), .k = batch(), .transpose_a = true});
    multiply(x, weight, {.dtype = x.dtype(), .m = batch(), .n = in(), .k = out()});
  }

  void lower() const {
    emit(x.graph(), kernel()).reads(&MatMul::a, x).reads(&MatMul::b, weight).writes(&MatMul::c, y);
  }
};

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
  return record(LinearOp{x, weight, x.graph().temporary({x.dtype(), {batch, weight.shape()[0]}})}).y;
}

}  // namespace kiln
