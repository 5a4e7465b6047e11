#pragma once

#include "kernels/common.h"
#include "kiln/batch.h"

namespace kiln::kernels {

/// Makes a batch of uint8 images from a set of them, each mirrored and moved.
struct PlaceImages {
  static constexpr const char* kName = "place_images";
  int64_t batch;
  int height;
  int width;
  int channels;
  bool reflects;  ///< Whether what is left bare shows the image again, and not `fill`.
  uint8_t fill[3];
  ImagePlacement same;  ///< Without `placements`, each image in turn is placed like this.
  const uint8_t* images;
  const ImagePlacement* placements;
  uint8_t* y;

  KILN_HOST_DEVICE void write_pixel(int64_t sample, int row, int column) const {
    const ImagePlacement place = placements != nullptr ? placements[sample] : same;
    const int64_t image = placements != nullptr ? place.index : sample;
    const int from_row = row - place.down;
    const int from_column = place.flip != 0 ? width - 1 - (column - place.right) : column - place.right;
    const bool is_bare =
        !reflects && (from_row < 0 || from_row >= height || from_column < 0 || from_column >= width);
    const uint8_t* from =
        images +
        ((image * height + reflected(from_row, height)) * width + reflected(from_column, width)) * channels;
    uint8_t* to = y + ((sample * height + row) * width + column) * channels;
    for (int c = 0; c < 3; ++c) {
      if (c < channels) to[c] = is_bare ? fill[c] : from[c];
    }
  }
};

void run(const PlaceImages& kernel);
void enqueue(const PlaceImages& kernel, CudaStream stream);

}  // namespace kiln::kernels
