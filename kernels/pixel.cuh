#pragma once

#include "kernels/vector.cuh"

namespace kiln::kernels {

/// The place of a thread that owns one vector of one pixel in an NHWC tensor.
struct PixelVector {
  int64_t image;
  int row;
  int column;
  int channel;
  int64_t offset;
};

/// The grid for `pixel_vector`. Images lie along grid x, so that the divisions within one are 32-bit.
inline LaunchShape thread_per_vector(int64_t batch, int64_t vectors_per_image) {
  return {dim3(static_cast<unsigned>(batch * ceil_div(vectors_per_image, kBlockSize))), dim3(kBlockSize)};
}

/// False for the spare threads at the end of an image.
template <int Width>
__device__ bool pixel_vector(int height, int width, int channels, PixelVector& at) {
  const unsigned per_pixel = channels / Width;
  const unsigned per_image = per_pixel * height * width;
  const unsigned blocks = (per_image + kBlockSize - 1) / kBlockSize;
  const unsigned vector = blockIdx.x % blocks * kBlockSize + threadIdx.x;
  const unsigned pixel = vector / per_pixel;
  at.image = blockIdx.x / blocks;
  at.row = static_cast<int>(pixel / width);
  at.column = static_cast<int>(pixel % width);
  at.channel = static_cast<int>(vector % per_pixel) * Width;
  at.offset = (at.image * per_image + vector) * Width;
  return vector < per_image;
}

}  // namespace kiln::kernels
