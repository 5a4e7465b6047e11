// Tensor cores take no fewer channels than the target says, and an image has three.
#include "ops/convolution.h"
#include "ops/pixels.h"
#include "ops/rearrange.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace kiln {

void pad_narrow_convolutions(Graph& graph) {
  for_each_op<ops::Conv>(graph, [&](ops::Conv conv) {
    const int missing = missing_channels(conv.shape, graph.options().target.min_conv_channels);
    if (missing == 0) return;
    conv.x = pad_channels(conv.x, 0, missing);
    conv.filter = pad_channels(conv.filter, 0, missing);
    conv.shape.in_channels += missing;
    replace(conv);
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
