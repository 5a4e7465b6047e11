#include "ops/fold.h"

#include "graph/call.h"
#include "graph/passes.h"
#include "kernels/channelwise.h"
#include "kernels/elementwise.h"
#include "ops/engines.h"
#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::ChannelAffine;
using kernels::Convolution;
using kernels::ScaleRows;

Tensor scaled(Tensor filter, Tensor scale) {
  const int64_t rows = filter.shape()[0];
  return emit(filter.graph(),
              ScaleRows{.dtype = filter.dtype(), .rows = rows, .columns = elements(filter.shape()) / rows})
      .reads(&ScaleRows::x, filter)
      .reads(&ScaleRows::scale, scale)
      .writes(&ScaleRows::y, type_of(filter));
}

void take_epilogue(Call<Convolution> conv, Call<ChannelAffine> affine) {
  const Tensor residual = affine[&ChannelAffine::residual];
  conv->slope = affine->activation.parameter;
  conv.reads(&Convolution::shift, affine[&ChannelAffine::shift]).reads(&Convolution::residual, residual);
  conv.writes(&Convolution::result, affine[&ChannelAffine::y]);
  // A convolution reads a pixel of x after it has written that pixel's neighbours.
  if (residual && residual != conv[&Convolution::x])
    conv.may_overwrite(&Convolution::result, &Convolution::residual);
}

// The same through a fused engine, if the target recommends one. Returns whether it does.
bool take_epilogue_by_engine(NodeIterator node, Call<ChannelAffine> affine) {
  const Tensor residual = affine[&ChannelAffine::residual];
  const Tensor y = affine[&ChannelAffine::y];
  Graph& graph = y.graph();
  const kernels::ConvProblem problem{.pass = kernels::ConvPass::forward,
                                     .shape = Call<Convolution>(*node)->shape,
                                     .epilogue = true,
                                     .residual = bool(residual),
                                     .relu = is_relu(affine->activation)};
  EngineAdvisor* engines = graph.options().target.engines;
  if (engines == nullptr || (!problem.relu && !is_identity(affine->activation))) return false;
  if (!engines->recommends(problem)) return false;

  graph.set_layer(node->layer);
  const Tensor shift = cast(affine[&ChannelAffine::shift], y.dtype());
  if (y.dtype() != DType::fp32) graph.nodes().splice(node, graph.nodes(), std::prev(graph.nodes().end()));
  fuse_convolution(*node, problem)
      .reads(&kernels::FusedConvolution::shift, shift)
      .reads(&kernels::FusedConvolution::residual, residual)
      .writes(&kernels::FusedConvolution::result, y);
  return true;
}

}  // namespace

void fold_into_convolutions(Graph& graph) {
  std::list<Node>& nodes = graph.nodes();
  std::vector<NodeIterator> convolutions;
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    if (Call<Convolution>::match(*node)) convolutions.push_back(node);
  }
  for (const NodeIterator node : convolutions) {
    const Call<Convolution> conv(*node);
    const auto consumer = sole_consumer(graph, node);
    const auto affine = consumer != nodes.end() ? Call<ChannelAffine>::match(*consumer) : std::nullopt;
    if (!affine || (*affine)[&ChannelAffine::x] != conv[&Convolution::result]) continue;

    if (const Tensor scale = (*affine)[&ChannelAffine::scale]) {
      graph.set_layer(node->layer);
      conv.reads(&Convolution::filter, scaled(conv[&Convolution::filter], scale));
      nodes.splice(consumer, nodes, std::prev(nodes.end()));
      affine->reads(&ChannelAffine::scale, {});
    }
    nodes.splice(consumer, nodes, node);  // The scale and the residual are ready by then.
    if (!(*affine)->activation.is<kernels::Rectifier>()) continue;
    if (graph.options().target.conv_epilogue) {
      take_epilogue(conv, *affine);
      nodes.erase(consumer);
    } else if (take_epilogue_by_engine(node, *affine)) {
      nodes.erase(consumer);
    }
  }
}

}  // namespace kiln
