// A product reads an operand either way round at no cost, so a transpose before it need not be stored.
#include "ops/product.h"
#include "ops/rearrange.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace kiln {
namespace {

// `rows` and `columns` are those of each matrix as the product finds it in memory.
bool look_through_transpose(Tensor& operand, int64_t rows, int64_t columns) {
  const auto* permute = producer<ops::Permute>(operand);
  if (permute == nullptr || operand.shape().end()[-2] != rows || operand.shape().back() != columns)
    return false;
  std::vector<int> axes = permute->axes;
  std::swap(axes.end()[-2], axes.back());
  if (!std::ranges::is_sorted(axes)) return false;
  operand = permute->x;
  return true;
}

}  // namespace

void fold_transposes(Graph& graph) {
  for_each_op<ops::Product>(graph, [](ops::Product product) {
    kernels::MatMul& form = product.form;
    const bool turns_a = look_through_transpose(product.a, form.m, form.k);
    const bool turns_b = !form.transpose_b && look_through_transpose(product.b, form.k, form.n);
    if (!turns_a && !turns_b) return;
    form.transpose_a = turns_a;
    form.transpose_b |= turns_b;
    if (product.a == product.b && form.transpose_a != form.transpose_b && form.m == form.n) product.b = {};
    replace(product);
  });
}

}  // namespace kiln
