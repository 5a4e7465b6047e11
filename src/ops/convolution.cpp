#include "kernels/library.h"
#include "ops/conv_shape.h"
#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::Convolution;
using kernels::ConvPass;
using kernels::ConvShape;

void conv2d_backward(Call<Convolution> forward, Gradients& gradients) {
  const Tensor x = forward[&Convolution::x];
  const Tensor filter = forward[&Convolution::filter];
  const Tensor dy = gradients.of(forward[&Convolution::result]);
  // The filter first: its bucket can then leave sooner, and x may die in time for dx to take its place.
  if (gradients.wanted(filter)) {
    gradients.add(filter,
                  emit(x.graph(), Convolution{.pass = ConvPass::filter_gradient, .shape = forward->shape})
                      .reads(&Convolution::x, x)
                      .reads(&Convolution::y, dy)
                      .writes(&Convolution::result, type_of(filter)));
  }
  if (gradients.wanted(x)) {
    gradients.add(x, emit(x.graph(), Convolution{.pass = ConvPass::data_gradient, .shape = forward->shape})
                         .reads(&Convolution::filter, filter)
                         .reads(&Convolution::y, dy)
                         .writes(&Convolution::result, type_of(x)));
  }
}

}  // namespace

Tensor conv2d(Tensor x, Tensor filter, ConvGeometry geometry) {
  check_image("conv2d", x);
  Graph& graph = x.graph();
  graph.check(filter.dtype() == x.dtype(), "conv2d of {} needs a filter of that type, not {}",
              name_of(x.dtype()), name_of(filter.dtype()));
  const std::string objection = conv_objection(x.shape(), filter.shape(), geometry);
  graph.check(objection.empty(), "{}", objection);
  ConvShape shape = conv_shape(x.dtype(), x.shape(), filter.shape(), geometry);
  if (const int missing = missing_channels(shape, graph.options().target.min_conv_channels); missing > 0) {
    x = pad_channels(x, 0, missing);
    filter = pad_channels(filter, 0, missing);
    shape.in_channels = x.channels();
  }
  return emit(graph, Convolution{.pass = ConvPass::forward, .shape = shape})
      .reads(&Convolution::x, x)
      .reads(&Convolution::filter, filter)
      .backward(conv2d_backward)
      .writes(&Convolution::result, {x.dtype(), conv_result_shape(shape)});
}

}  // namespace kiln
