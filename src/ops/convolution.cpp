#include "ops/convolution.h"

namespace kiln {

using kernels::Convolution;
using kernels::ConvPass;

Tensor conv2d(Tensor x, Tensor filter, ConvGeometry geometry) {
  check_image("conv2d", x);
  check_floating("conv2d", filter);
  Graph& graph = x.graph();
  graph.check(filter.dtype() == x.dtype(), "conv2d of {} needs a filter of that type, not {}",
              name_of(x.dtype()), name_of(filter.dtype()));
  const std::string objection = conv_objection(x.shape(), filter.shape(), geometry);
  graph.check(objection.empty(), "{}", objection);
  const kernels::ConvShape shape = conv_shape(x.dtype(), x.shape(), filter.shape(), geometry);
  return record(ops::Conv{x, filter, graph.temporary({x.dtype(), conv_result_shape(shape)}), shape}).y;
}

void ops::Conv::gradient(Gradients& gradients) const {
  const Tensor dy = gradients.of(y);
  // The filter first: its bucket can then leave sooner, and x may die in time for dx to take its place.
  if (gradients.wanted(filter))
    gradients.add(filter, record(ConvGradient{x, {}, dy, like(filter), shape}).result);
  if (gradients.wanted(x)) gradients.add(x, record(ConvGradient{{}, filter, dy, like(x), shape}).result);
}

void ops::Conv::lower() const {
  emit(x.graph(), Convolution{.pass = ConvPass::forward, .shape = shape})
      .reads(&Convolution::x, x)
      .reads(&Convolution::filter, filter)
      .writes(&Convolution::result, y);
}

void ops::ConvGradient::lower() const {
  emit(dy.graph(),
       Convolution{.pass = x ? ConvPass::filter_gradient : ConvPass::data_gradient, .shape = shape})
      .reads(&Convolution::x, x)
      .reads(&Convolution::filter, filter)
      .reads(&Convolution::y, dy)
      .writes(&Convolution::result, result);
}

}  // namespace kiln
