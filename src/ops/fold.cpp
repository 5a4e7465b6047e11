#include "ops/fold.h"

#include "graph/call.h"
#include "graph/passes.h"
#include "kernels/channelwise.h"
#include "kernels/elementwise.h"
#include "kernels/library.h"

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
  conv->slope = affine->slope;
  conv.reads(&Convolution::shift, affine[&ChannelAffine::shift]).reads(&Convolution::residual, residual);
  conv.writes(&Convolution::result, affine[&ChannelAffine::y]);
  // A convolution reads a pixel of x after it has written that pixel's neighbours.
  if (residual && residual != conv[&Convolution::x])
    conv.may_overwrite(&Convolution::result, &Convolution::residual);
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
    if (graph.options().target.conv_epilogue) {
      take_epilogue(conv, *affine);
      nodes.erase(consumer);
    }
  }
}

}  // namespace kiln
