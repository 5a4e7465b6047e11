// In inference a batch norm is a scale and a shift that never change. The scale moves into the filter of the
// convolution before it; the shift and the tail move into that convolution, if the target can do that.
#include "kernels/elementwise.h"
#include "kernels/fused_convolution.h"
#include "ops/convolution.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/tails.h"

namespace kiln {
namespace {

Tensor scaled(Tensor filter, Tensor scale) {
  using K = kernels::ScaleRows;
  const int64_t rows = filter.shape()[0];
  const Tensor y = like(filter);
  record_launch(Draft(K{.dtype = filter.dtype(), .rows = rows, .columns = elements(filter.shape()) / rows})
                    .reads(&K::x, filter)
                    .reads(&K::scale, scale)
                    .writes(&K::y, y));
  return y;
}

ops::OneLaunch with_epilogue(const ops::Conv& conv, Tensor shift, const Tail& tail) {
  using K = kernels::Convolution;
  return {Draft(K{.pass = kernels::ConvPass::forward, .shape = conv.shape, .activation = tail.activation})
              .reads(&K::x, conv.x)
              .reads(&K::filter, conv.filter)
              .reads(&K::shift, shift)
              .reads(&K::residual, tail.residual)
              .writes_over(&K::result, tail.y, &K::residual)
              .node()};
}

// The same through a fused engine, if the target recommends one.
std::optional<ops::OneLaunch> with_engine(const ops::Conv& conv, Tensor shift, const Tail& tail) {
  using K = kernels::FusedConvolution;
  const kernels::ConvProblem problem{.pass = kernels::ConvPass::forward,
                                     .shape = conv.shape,
                                     .epilogue = true,
                                     .residual = bool(tail.residual),
                                     .relu = is_relu(tail.activation)};
  EngineAdvisor* engines = shift.graph().options().target.engines;
  if (engines == nullptr || !(problem.relu || is_identity(tail.activation))) return std::nullopt;
  engines->recommends({problem.pass, problem.shape});  // Its twin, which it must match and beat.
  if (!engines->recommends(problem)) return std::nullopt;
  return ops::OneLaunch{Draft(K{.problem = problem})
                            .reads(&K::x, conv.x)
                            .reads(&K::filter, conv.filter)
                            .reads(&K::shift, cast(shift, tail.y.dtype()))
                            .reads(&K::residual, tail.residual)
                            .writes(&K::result, tail.y)
                            .node()};
}

void fold(const ops::Affine& affine, const Tail& tail) {
  const auto* before = producer<ops::Conv>(affine.x);
  if (before == nullptr || !has_one_use(affine.x)) return;
  ops::Conv conv = *before;
  Graph& graph = conv.x.graph();
  graph.set_layer(graph.ops().producer(conv.y)->layer());
  if (affine.is_norm()) conv.filter = scaled(conv.filter, affine.scale);
  if (graph.options().target.conv_epilogue) return replace(with_epilogue(conv, affine.shift, tail));
  if (const auto fused = with_engine(conv, affine.shift, tail)) return replace(*fused);

  conv.y = like(conv.y);
  record(conv);
  graph.set_layer(graph.ops().producer(tail.y)->layer());
  replace(ops::AffineTail::of({.x = conv.y, .shift = affine.shift}, tail));
}

}  // namespace

void fold_into_convolutions(Graph& graph) {
  for_each_op<ops::AffineTail>(graph, [](const ops::AffineTail& op) { fold(op.affine, op.tail); });
}

}  // namespace kiln
