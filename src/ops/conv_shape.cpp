#include "ops/conv_shape.h"

#include <algorithm>

#include "ops/internal.h"

namespace kiln {
namespace {

void check_geometry(const Graph& graph, const ConvGeometry& geometry) {
  const auto& [stride, padding, dilation, groups] = geometry;
  graph.check(std::min(stride.height, stride.width) > 0, "a convolution's stride must be positive, not {}",
              to_string(stride));
  graph.check(std::min(dilation.height, dilation.width) > 0,
              "a convolution's dilation must be positive, not {}", to_string(dilation));
  graph.check(std::min({padding.top, padding.bottom, padding.left, padding.right}) >= 0,
              "a convolution's padding cannot be negative, and is {} above, {} below, {} left and {} right",
              padding.top, padding.bottom, padding.left, padding.right);
}

}  // namespace

void check_groups(Tensor x, int64_t out_channels, int groups) {
  x.graph().check(groups > 0 && x.channels() % groups == 0 && out_channels % groups == 0,
                  "a convolution from {} to {} channels cannot have {} groups, which must divide both",
                  x.channels(), out_channels, groups);
}

kernels::ConvShape conv_shape(Tensor x, Tensor filter, const ConvGeometry& geometry) {
  check_image("conv2d", x);
  check_floating("conv2d", filter);
  const Graph& graph = x.graph();
  const Shape& taps = filter.shape();
  check_geometry(graph, geometry);
  graph.check(taps.size() == 4, "conv2d needs a filter [out, height, width, in / groups], not {}",
              to_string(taps));
  check_groups(x, taps[0], geometry.groups);
  const int depth = x.channels() / geometry.groups;
  graph.check(filter.channels() == depth && filter.dtype() == x.dtype(),
              "conv2d of {} {} in {} group(s) needs a filter [out, height, width, {}] of that type, not {} {}",
              name_of(x.dtype()), to_string(x.shape()), geometry.groups, depth, name_of(filter.dtype()),
              to_string(taps));

  const kernels::ConvShape shape{
      .dtype = x.dtype(),
      .batch = x.shape()[0],
      .height = x.shape()[1],
      .width = x.shape()[2],
      .in_channels = x.channels(),
      .out_channels = taps[0],
      .filter_height = taps[1],
      .filter_width = taps[2],
      .stride = geometry.stride,
      .padding = geometry.padding,
      // A single tap has nothing to be apart from, and the fast paths are for filters with no dilation.
      .dilation = {taps[1] > 1 ? geometry.dilation.height : 1, taps[2] > 1 ? geometry.dilation.width : 1},
      .groups = geometry.groups};
  graph.check(shape.reach_down() <= shape.padded_height() && shape.reach_across() <= shape.padded_width(),
              "the filter {} spans {}x{} pixels, and is larger than the image {}, which is {}x{} when padded",
              to_string(taps), shape.reach_down(), shape.reach_across(), to_string(x.shape()),
              shape.padded_height(), shape.padded_width());
  return shape;
}

std::string conv_name(const kernels::ConvShape& shape) {
  const auto unless_one = [](char letter, PerAxis value) {
    return value == 1 ? std::string() : letter + to_string(value);
  };
  return fmt::format("conv{}x{}{}{}{}", shape.filter_height, shape.filter_width, unless_one('s', shape.stride),
                     unless_one('d', shape.dilation), unless_one('g', shape.groups));
}

}  // namespace kiln
