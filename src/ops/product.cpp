// Matrix products.
#include "ops/product.h"

#include "ops/chain.h"

namespace kiln {
namespace {

using kernels::MatMul;

Shape batch_of(Tensor matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

// With a matrix for each place of `batch`.
Tensor repeated(Tensor matrices, Shape batch) {
  if (elements(batch_of(matrices)) == elements(batch)) return matrices;
  batch.insert(batch.end(), matrices.shape().end() - 2, matrices.shape().end());
  Formula formula;
  const Expression value = formula.load(matrices);
  const Tensor result = matrices.graph().temporary({matrices.dtype(), batch});
  return record(ops::chain_of("repeat", formula, value, result)).results[0];
}

}  // namespace

void ops::Product::gradient(Gradients& gradients) const {
  const Tensor dc = gradients.of(c);
  const auto multiply = [&](Tensor left, Tensor right, MatMul product, const Shape& shape) {
    product.dtype = form.dtype;
    product.batch = form.batch;
    const Tensor result = c.graph().temporary({form.dtype, shape});
    record_launch(Draft(product).reads(&MatMul::a, left).reads(&MatMul::b, right).writes(&MatMul::c, result));
    return result;
  };
  const auto [m, n, k] = std::tuple(form.m, form.n, form.k);
  if (gradients.wanted(b) && form.transpose_b) {
    gradients.add(b, multiply(dc, a, {.m = n, .n = k, .k = m, .transpose_a = true}, b.shape()));
  } else if (gradients.wanted(b)) {
    const MatMul product{.m = k, .n = n, .k = m, .transpose_a = true, .shared_a = form.shared_a};
    gradients.add(b, multiply(a, dc, product, b.shape()));
  }
  if (!gradients.wanted(a)) return;
  const Tensor da = multiply(dc, b, {.m = m, .n = k, .k = n, .transpose_b = !form.transpose_b},
                             form.shared_a ? Shape{form.batch, m, k} : a.shape());
  gradients.add(a, form.shared_a ? reshape(sum(da, {0}), a.shape()) : da);
}

void ops::Product::lower() const {
  emit(c.graph(), form).reads(&MatMul::a, a).reads(&MatMul::b, b).writes(&MatMul::c, c);
}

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
  const MatMul form{.dtype = x.dtype(), .m = batch, .n = weight.shape()[0], .k = in, .transpose_b = true};
  return record(ops::Product{"linear", x, weight, x.graph().temporary({x.dtype(), {form.m, form.n}}), form})
      .c;
}

Tensor matmul(Tensor a, Tensor b) {
  check_floating("matmul", a);
  check_floating("matmul", b);
  const size_t a_rank = a.shape().size();
  const size_t b_rank = b.shape().size();
  a.graph().check(a_rank > 0 && b_rank > 0 && a.shape().back() == b.shape()[b_rank > 1 ? b_rank - 2 : 0],
                  "matmul takes [..., m, k] and [..., k, n], not {} and {}", to_string(a.shape()),
                  to_string(b.shape()));
  const DType dtype = a.dtype() == DType::fp32 ? b.dtype() : a.dtype();
  const int64_t k = a.shape().back();
  a = cast(a_rank == 1 ? reshape(a, {1, k}) : a, dtype);
  b = cast(b_rank == 1 ? reshape(b, {k, 1}) : b, dtype);

  const Shape batch = broadcast_shape("matmul's batch", a.graph(), batch_of(a), batch_of(b));
  MatMul form{.dtype = dtype, .m = a.shape().end()[-2], .n = b.shape().back(), .k = k};
  Shape shape = batch;
  if (a_rank > 1) shape.push_back(form.m);
  if (b_rank > 1) shape.push_back(form.n);
  if (elements(batch_of(b)) == 1) {
    form.m *= elements(batch);
  } else {
    form.batch = elements(batch);
    form.shared_a = elements(batch_of(a)) == 1;
    if (!form.shared_a) a = repeated(a, batch);
    b = repeated(b, batch);
  }
  return record(ops::Product{"matmul", a, b, a.graph().temporary({dtype, shape}), form}).c;
}

}  // namespace kiln
