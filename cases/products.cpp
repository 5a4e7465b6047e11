#include "graph/call.h"
#include "harness/cases.h"
#include "kernels/library.h"

namespace kiln::harness {
namespace {

void add_matmuls(Cases& cases) {
  const auto add = [&](const char* name, const Shape& a, const Shape& b) {
    cases.add(name, {{a}, {b}}, [](const auto& in) { return matmul(in[0], in[1]); });
  };
  add("matmul", {5, 19}, {19, 11});
  add("matmul_batched", {2, 3, 5, 19}, {2, 3, 19, 11});
  add("matmul_shared_left", {5, 19}, {2, 3, 19, 11});
  add("matmul_shared_right", {2, 3, 5, 19}, {1, 19, 11});
  add("matmul_broadcast", {2, 1, 5, 19}, {3, 19, 11});
  add("matmul_vector_left", {19}, {3, 19, 11});
  add("matmul_vector_right", {3, 5, 19}, {19});
  cases.add("matmul_by_fp32", {{{3, 5, 19}}, {{19, 11}, Kind::vector}},
            [](const auto& in) { return matmul(in[0], in[1]); });
  cases.add("gram_matrices", {{{3, 37, 6}}}, [](const auto& in) { return matmul(transpose(in[0]), in[0]); });
  // The CPU computes half of these, in bands of 64 rows.
  cases.add("symmetric_product", {{{2, 133, 3}}},
            [](const auto& in) { return matmul(in[0], transpose(in[0])); });
  cases.add("symmetric_product_of_columns", {{{2, 3, 133}}},
            [](const auto& in) { return matmul(transpose(in[0]), in[0]); });
  cases.add("matmul_of_transposes", {{{3, 19, 5}}, {{3, 11, 19}}},
            [](const auto& in) { return matmul(transpose(in[0]), transpose(in[1])); });
}

double product_error(Device& device, const kernels::MatMul& call) {
  Random random(7, RandomUse::synthetic);
  const reference::Tape tape(false);
  const auto matrices = [&](bool shared, int64_t rows, int64_t columns) {
    const Shape shape = shared ? Shape{rows, columns} : Shape{call.batch, rows, columns};
    return variables(shape, random_values(random, elements(shape), call.dtype));
  };
  const reference::Array a = matrices(call.shared_a, call.m, call.k);
  const reference::Array b = matrices(false, call.k, call.n);
  const reference::Array expected = matmul(a, b);

  Trial trial(device, call.dtype, false);
  const auto feed = [&](const reference::Array& array) {
    return trial.feed(array.shape, values_of(array.values), call.dtype);
  };
  const Tensor stored_a = feed(call.transpose_a ? transpose(a) : a);
  const Tensor stored_b = feed(call.transpose_b ? transpose(b) : b);
  const Tensor c = emit(trial.graph(), call)
                       .reads(&kernels::MatMul::a, stored_a)
                       .reads(&kernels::MatMul::b, stored_b)
                       .writes(&kernels::MatMul::c, {call.dtype, expected.shape});
  return relative_error(trial.run({c})[0], values_of(expected.values));
}

// The launch by itself, with each operand plain and transposed.
double error_over_transposes(Device& device, DType precision, kernels::MatMul call) {
  call.dtype = precision;
  double error = 0;
  for (const int form : {0, 1, 2, 3}) {
    call.transpose_a = form % 2 != 0;
    call.transpose_b = form / 2 != 0;
    error = worse(error, product_error(device, call));
  }
  return error;
}

}  // namespace

void products_cases(Cases& cases) {
  cases.add("linear", {{{5, 37}}, {{11, 37}}}, [](const auto& in) { return linear(in[0], in[1]); });
  cases.add("linear_flatten", {{{3, 2, 5, 8}}, {{16, 80}}},
            [](const auto& in) { return linear(in[0], in[1]); });

  add_matmuls(cases);
  const auto add = [&](const char* name, const kernels::MatMul& call) {
    cases.check(name, error_over_transposes, call);
  };
  add("matmul_launch_batch_2", {.m = 5, .n = 11, .k = 19, .batch = 2});
  add("matmul_launch_batch_131", {.m = 3, .n = 2, .k = 5, .batch = 131});  // More than a CPU has threads.
  add("matmul_launch_shared_a", {.m = 5, .n = 11, .k = 19, .batch = 3, .shared_a = true});
}

}  // namespace kiln::harness
