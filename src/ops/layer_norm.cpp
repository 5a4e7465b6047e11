#include "ops/layer_norm.h"

#include "kernels/layer_norm.h"
#include "ops/chain.h"

namespace kiln {

Tensor layer_norm(Tensor x, Tensor gamma, Tensor beta, float epsilon) {
  ops::check_vectors("layer_norm", x, {gamma, beta});
  x.graph().check(epsilon > 0, "layer_norm takes a positive epsilon, not {}", epsilon);
  if (kernels::suits_layer_norm(x.channels()))
    return record(ops::LayerNorm{x, {}, gamma, beta, like(x), epsilon}).y;
  const auto wide = [&] { return cast(x, DType::fp32); };  // Each chain widens for itself.
  const Tensor centre = mean(wide(), {-1}, true);
  const Tensor variance = mean(pow(wide() - stop_gradient(centre), 2), {-1}, true);
  return cast((wide() - centre) * rsqrt(variance + epsilon) * gamma + beta, x.dtype());
}

void ops::LayerNorm::gradient(Gradients& gradients) const {
  using K = kernels::LayerNormGradient;
  constexpr int kLeastRows = 32;
  constexpr int kMostGroups = 2 * 132;  // The blocks that an H100 holds.
  kernels::ChannelMatrix matrix = matrix_of(x);
  matrix.groups = static_cast<int>(std::clamp<int64_t>(matrix.rows / kLeastRows, 1, kMostGroups));
  const TensorType partials{DType::fp32, {matrix.groups, matrix.channels}};

  const Draft call(K{.matrix = matrix, .epsilon = epsilon});
  call.reads(&K::x, x).reads(&K::bias, bias).reads(&K::gamma, gamma).reads(&K::dy, gradients.of(y));
  call.writes_over(&K::dx, like(x), &K::dy);
  Tensors vectors;
  Tensors totals;
  Formula formula;
  std::vector<Expression> terms;
  for (const auto& [vector, field] :
       {std::pair(bias, &K::d_bias), {gamma, &K::d_gamma}, {beta, &K::d_beta}}) {
    if (!gradients.wanted(vector)) continue;
    vectors.push_back(vector);
    totals.push_back(like(vector));
    terms.push_back(formula.load(call.writes(field, partials)));
  }
  record_launch(call);
  gradients.add(x, call[&K::dx]);
  if (!vectors.empty()) record(Chain("sum", partials.shape, formula, terms, totals));
  for (size_t i = 0; i < vectors.size(); ++i) gradients.add(vectors[i], totals[i]);
}

void ops::LayerNorm::lower() const {
  using K = kernels::LayerNorm;
  const auto call = emit(x.graph(), K{.matrix = matrix_of(x), .epsilon = epsilon});
  call.reads(&K::x, x).reads(&K::bias, bias).reads(&K::gamma, gamma).reads(&K::beta, beta);
  call.writes_over(&K::y, y, &K::x);
}

}  // namespace kiln
