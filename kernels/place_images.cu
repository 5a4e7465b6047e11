#include "kernels/place_images.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

// place_images: the flip and the pad-and-crop of a training set that lies on the device.
//
// Computes  y[sample, row, column] = image[row - down, column - right], of the image mirrored if it is
// flipped. Bytes     1 read + 1 written for each value of y. Its operand is the whole set, of which it reads
// no more. Launch    256 threads a block, a pixel a thread. Thumbnails are too few bytes for wider accesses
// to matter.
__global__ void __launch_bounds__(kBlockSize) place_images_kernel(PlaceImages k) {
  const int pixels = k.height * k.width;
  const int64_t sample = item_index() / pixels;
  const auto pixel = static_cast<int>(item_index() % pixels);
  if (sample < k.batch) k.write_pixel(sample, pixel / k.width, pixel % k.width);
}

}  // namespace

void enqueue(const PlaceImages& kernel, CudaStream stream) {
  launch(place_images_kernel, thread_per_item(kernel.batch * kernel.height * kernel.width), stream, kernel);
}

}  // namespace kiln::kernels
