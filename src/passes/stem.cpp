// An image has too few channels for tensor cores. A convolution at stride 2 equals one of half the taps, at
// stride 1, over cells of 2 x 2 pixels: ResNet's 7x7 on 3 channels is a 4x4 on 16, and at stride 4 ConvNeXt's
// 4x4 is a 1x1 on 48. The kernel that makes the image writes it in cells, with the padding's zeros in place.
#include "ops/convolution.h"
#include "ops/pixels.h"
#include "ops/rearrange.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace kiln {
namespace {

Tensor with_zeros_to(Tensor x, int axis, int64_t extent) {
  Shape shape = x.shape();
  if (std::exchange(shape[axis], extent) == extent) return x;
  return record(ops::Slice{x, x.graph().temporary({x.dtype(), shape}), axis, 0}).y;
}

// [out, height, width, in] becomes [out, down, across, side * side * slot], with its taps in the order of a
// cell.
Tensor filter_in_cells(Tensor filter, int side, int64_t down, int64_t across, int64_t slot) {
  const int64_t out = filter.shape()[0];
  filter = with_zeros_to(with_zeros_to(filter, 1, side * down), 2, side * across);
  filter = reshape(with_zeros_to(filter, 3, slot), {out * down, side, across, side * slot});
  return reshape(permute(filter, {0, 2, 1, 3}), {out, down, across, slot * side * side});
}

}  // namespace

void move_stem_to_cells(Graph& graph) {
  const int multiple = graph.options().target.channel_multiple;
  if (multiple == 1) return;
  for_each_op<ops::Pixels>(graph, [&](ops::Pixels pixels) {
    const auto* reader = sole_reader<ops::Conv>(pixels.y);
    if (reader == nullptr || reader->x != pixels.y || !pixels.emit_in_cells) return;
    const ops::Conv conv = *reader;
    const kernels::ConvShape& s = conv.shape;
    const int side = s.stride.height;
    if ((s.stride != 2 && s.stride != 4) || !s.is_dense() || s.taps() == 1) return;

    const int64_t down = kernels::ceil_div(s.filter_height, side);
    const int64_t across = kernels::ceil_div(s.filter_width, side);
    int64_t slot = s.in_channels;
    while (slot * side * side % multiple != 0) ++slot;
    const kernels::Cells cells{side, static_cast<int>(s.out_height() + down - 1),
                               static_cast<int>(s.out_width() + across - 1), s.padding.top, s.padding.left};
    pixels.y = graph.temporary({s.dtype, {s.batch, cells.height, cells.width, slot * side * side}});
    pixels.emit_launches = [cells, emit = std::exchange(pixels.emit_in_cells, {})](Tensor y) {
      emit(y, cells);
    };
    record(pixels);

    graph.ops().insert_before(graph.ops().producer(conv.y));
    graph.set_layer(graph.ops().producer(conv.y)->layer());
    const Tensor filter = filter_in_cells(conv.filter, side, down, across, slot);
    replace(ops::Conv{pixels.y, filter, conv.y, conv_shape(s.dtype, pixels.y.shape(), filter.shape(), {})});
  });
}

void fuse_image_padding(Graph& graph) {
  for_each_op<ops::Pixels>(graph, [](ops::Pixels pixels) {
    while (const auto* pad = sole_reader<ops::Slice>(pixels.y)) {
      if (!pad->pads_channels() || pad->begin != 0 || pad->y.channels() > pixels.max_channels) return;
      pixels.y = pad->y;
      replace(pixels);
    }
  });
}

}  // namespace kiln
