#include "kernels/library.h"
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
  check_floating("conv2d", filter);
  Graph& graph = x.graph();
  graph.check(filter.shape().size() == 4 && filter.channels() == x.channels() && filter.dtype() == x.dtype(),
              "conv2d of {} {} needs a filter [out, height, width, {}] of that type, not {} {}",
              name_of(x.dtype()), to_string(x.shape()), x.channels(), name_of(filter.dtype()),
              to_string(filter.shape()));
  graph.check(geometry.stride > 0 && geometry.padding >= 0, "conv2d has stride {} and padding {}",
              geometry.stride, geometry.padding);
  if (const int missing = graph.options().target.min_conv_channels - x.channels(); missing > 0) {
    x = pad_channels(x, 0, missing);
    filter = pad_channels(filter, 0, missing);
  }

  const ConvShape shape{.dtype = x.dtype(),
                        .batch = x.shape()[0],
                        .height = x.shape()[1],
                        .width = x.shape()[2],
                        .in_channels = x.channels(),
                        .out_channels = filter.shape()[0],
                        .filter_height = filter.shape()[1],
                        .filter_width = filter.shape()[2],
                        .stride = geometry.stride,
                        .padding = geometry.padding};
  graph.check(shape.filter_height <= shape.height + 2 * shape.padding &&
                  shape.filter_width <= shape.width + 2 * shape.padding,
              "the filter {} is larger than the image {}", to_string(filter.shape()), to_string(x.shape()));
  return emit(graph, Convolution{.pass = ConvPass::forward, .shape = shape})
      .reads(&Convolution::x, x)
      .reads(&Convolution::filter, filter)
      .backward(conv2d_backward)
      .writes(&Convolution::result,
              {x.dtype(), {shape.batch, shape.out_height(), shape.out_width(), shape.out_channels}});
}

}  // namespace kiln
