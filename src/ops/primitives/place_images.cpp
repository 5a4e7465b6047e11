#include "ops/place_images.h"

#include "cpu/parallel.h"
#include "kernels/place_images.h"
#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::PlaceImages;

Tensor record_placing(Tensor images, Tensor placements, PlaceImages kernel) {
  Shape shape = images.shape();
  images.graph().check(images.dtype() == DType::uint8 && shape.size() == 4 && shape[3] <= 3,
                       "place_images takes uint8 images, not {} {}", name_of(images.dtype()),
                       to_string(shape));
  if (placements) shape[0] = placements.shape()[0];
  kernel.batch = shape[0];
  kernel.height = static_cast<int>(shape[1]);
  kernel.width = static_cast<int>(shape[2]);
  kernel.channels = images.channels();
  const Tensor y = images.graph().temporary({DType::uint8, shape});
  record_launch(Draft(kernel)
                    .reads(&PlaceImages::images, images)
                    .reads(&PlaceImages::placements, placements)
                    .writes(&PlaceImages::y, y));
  return y;
}

}  // namespace

Tensor place_images(Tensor images, Tensor placements, std::optional<std::array<uint8_t, 3>> fill) {
  PlaceImages kernel{.reflects = !fill};
  if (fill) std::ranges::copy(*fill, kernel.fill);
  return record_placing(images, placements, kernel);
}

Tensor place_images(Tensor images, ImagePlacement placement) {
  return record_placing(images, {}, {.reflects = true, .same = placement});
}

void kernels::run(const PlaceImages& k) {
  cpu::parallel_for(k.batch, [&](int64_t sample) {
    for (int row = 0; row < k.height; ++row) {
      for (int column = 0; column < k.width; ++column) k.write_pixel(sample, row, column);
    }
  });
}

}  // namespace kiln
