#include "kernels/images.h"

#include "kernels/elementwise.h"
#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::NormalizeImages;
using kernels::PadChannels;

// The padding that a narrow convolution asks for.
bool absorb_padding(Node& self, Node& consumer) {
  const Call<NormalizeImages> normalize(self);
  const auto pad = Call<PadChannels>::match(consumer);
  if (!pad || (*pad)->before != 0 || (*pad)->y_channels < normalize->y_channels ||
      (*pad)->y_channels > NormalizeImages::kMaxChannels) {
    return false;
  }
  normalize->y_channels = (*pad)->y_channels;
  normalize.writes(&NormalizeImages::y, (*pad)[&PadChannels::y]);
  return true;
}

}  // namespace

Tensor normalize_images(Tensor images, const Normalization& normalization, Tensor mixes) {
  Graph& graph = images.graph();
  const Shape& shape = images.shape();
  graph.check(images.dtype() == DType::uint8 && shape.size() == 4 && shape[3] <= 3,
              "normalize_images takes uint8 [batch, height, width, up to 3 channels], not {} {}",
              name_of(images.dtype()), to_string(shape));
  graph.check(!mixes || type_of(mixes) == records<ImageMix>(shape[0]),
              "normalize_images needs an ImageMix for each of {} samples", shape[0]);

  NormalizeImages kernel{.dtype = graph.options().precision,
                         .batch = shape[0],
                         .height = static_cast<int>(shape[1]),
                         .width = static_cast<int>(shape[2]),
                         .channels = images.channels(),
                         .y_channels = images.channels()};
  for (int c = 0; c < kernel.channels; ++c) {
    kernel.scale[c] = 1 / (255 * normalization.deviation[c]);
    kernel.shift[c] = -normalization.mean[c] / normalization.deviation[c];
  }
  const auto call =
      emit(graph, kernel).reads(&NormalizeImages::images, images).reads(&NormalizeImages::mixes, mixes);
  call.node().absorb = absorb_padding;
  return call.writes(&NormalizeImages::y, {kernel.dtype, shape});
}

}  // namespace kiln
