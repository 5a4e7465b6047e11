// identity_like, and orthonormal_rows, whose work is nearly all matrix products.
#include "kernels/orthonormal.h"

#include <numeric>

#include "cpu/parallel.h"
#include "ops/chain.h"

namespace kiln {
namespace {

using kernels::OrthonormalRows;

// Of fp32 batches. TF32 would lose the small difference that is left of a nearly dependent row.
Tensor exact_product(Tensor a, Tensor b, bool transpose_b) {
  const kernels::MatMul form{.dtype = DType::fp32,
                             .m = a.shape()[1],
                             .n = b.shape()[transpose_b ? 1 : 2],
                             .k = a.shape()[2],
                             .batch = a.shape()[0],
                             .transpose_b = transpose_b,
                             .never_tf32 = true};
  const Tensor c = a.graph().temporary({DType::fp32, {form.batch, form.m, form.n}});
  record_launch(
      Draft(form).reads(&kernels::MatMul::a, a).reads(&kernels::MatMul::b, b).writes(&kernels::MatMul::c, c));
  return c;
}

// The upper rows, and then the lower ones less their parts along those.
Tensor block_gram_schmidt(Tensor x) {
  const int64_t rows = x.shape()[1];
  if (rows <= OrthonormalRows::kMaxRows) {
    const Tensor y = like(x);
    const OrthonormalRows kernel{
        .matrices = x.shape()[0], .rows = static_cast<int>(rows), .columns = x.channels()};
    record_launch(Draft(kernel).reads(&OrthonormalRows::x, x).writes(&OrthonormalRows::y, y));
    return y;
  }
  const auto half = static_cast<int64_t>(align_up(rows / 2, OrthonormalRows::kMaxRows));
  const Tensor upper = block_gram_schmidt(slice(x, 1, 0, half));
  const Tensor lower = slice(x, 1, half, rows);
  const Tensor along = exact_product(exact_product(lower, upper, true), upper, false);
  return concat({upper, block_gram_schmidt(lower - along)}, 1);
}

}  // namespace

void kernels::run(const OrthonormalRows& k) {
  cpu::parallel_for(k.matrices, [&](int64_t matrix) {
    const int64_t size = int64_t{k.rows} * k.columns;
    float* const begin = k.y + matrix * size;
    std::copy_n(k.x + matrix * size, size, begin);
    const auto dot = [&](const float* a, const float* b) {
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int c = 0; c < k.columns; ++c) sum += a[c] * b[c];
      return sum;
    };
    for (float* unit = begin; unit < begin + size; unit += k.columns) {
      const float scale = OrthonormalRows::inverse_length(dot(unit, unit));
      for (int c = 0; c < k.columns; ++c) unit[c] *= scale;
      for (float* row = unit + k.columns; row < begin + size; row += k.columns) {
        const float along = dot(row, unit);
        for (int c = 0; c < k.columns; ++c) row[c] -= along * unit[c];
      }
    }
  });
}

Tensor orthonormal_rows(Tensor x) {
  check_floating("orthonormal_rows", x);
  const Shape shape = x.shape();
  x.graph().check(x.dtype() == DType::fp32 && shape.size() >= 2 && shape.end()[-2] <= shape.back(),
                  "orthonormal_rows takes fp32 matrices that are no taller than wide, not {} {}",
                  name_of(x.dtype()), to_string(shape));
  const int64_t rows = shape.end()[-2];
  x = reshape(x, {elements(shape) / (rows * shape.back()), rows, shape.back()});
  // One pass leaves errors that grow with the condition number. The second starts from one near 1.
  return reshape(block_gram_schmidt(block_gram_schmidt(x)), shape);
}

Tensor identity_like(Tensor x) {
  check_floating("identity_like", x);
  Graph& graph = x.graph();
  graph.check(x.shape().size() >= 2, "identity_like takes [..., rows, columns], not {}",
              to_string(x.shape()));
  Formula formula;
  const auto places = [&](const Shape& shape) {
    std::vector<float> values(elements(shape));
    std::iota(values.begin(), values.end(), 0.0F);
    return formula.load(graph.constant({DType::fp32, shape}, std::as_bytes(std::span(values))));
  };
  const Shape shape{x.shape().end()[-2], x.shape().back()};
  const Expression row = places({shape[0], 1});
  const Expression apart = formula.apply(kernels::Code::subtract, row, places({shape[1]}));
  const Expression value =
      formula.apply(kernels::Code::at_least, 0, formula.apply(kernels::Code::abs, apart));
  return record(ops::chain_of("identity", formula, value, graph.temporary({x.dtype(), shape}))).results[0];
}

}  // namespace kiln
