// Launch: a thread for each vector of the tensor that is written. Overlapping windows meet in the cache.
#include "kernels/pixel.cuh"
#include "kernels/pool.h"

namespace kiln::kernels {
namespace {

// Left to itself, ptxas spills registers to fit more blocks on an SM than these kernels need.
constexpr int kMinBlocks = 4;

template <class T, int Width>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks) max_pool_kernel(MaxPool k) {
  PixelVector at;
  if (!pixel_vector<Width>(k.shape.rows.output, k.shape.columns.output, k.shape.channels, at)) return;
  float best[Width] = {};
  Pack<uint8_t, Width> winners = {};
  bool first = true;
  k.shape.for_inputs_of({at.image, at.row, at.column}, [&](int64_t pixel, int place, float) {
    const auto x = load<T, Width>(k.x, pixel + at.channel);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (first || beats(x[i], best[i])) {
        best[i] = x[i];
        winners.items[i] = static_cast<uint8_t>(place);
      }
    }
    first = false;
  });
  store_each<T, Width>(k.y, at.offset, [&](int i) { return best[i]; });
  if (k.winners != nullptr) store(k.winners, at.offset, winners);
}

template <class T, int Width>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks) average_pool_kernel(AveragePool k) {
  PixelVector at;
  if (!pixel_vector<Width>(k.shape.rows.output, k.shape.columns.output, k.shape.channels, at)) return;
  float mean[Width] = {};
  k.shape.for_inputs_of({at.image, at.row, at.column}, [&](int64_t pixel, int, float share) {
    const auto x = load<T, Width>(k.x, pixel + at.channel);
#pragma unroll
    for (int i = 0; i < Width; ++i) mean[i] += share * x[i];
  });
  store_each<T, Width>(k.y, at.offset, [&](int i) { return k.factor * mean[i]; });
}

template <class T, int Width>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks) pool_gradient_kernel(PoolGradient k) {
  PixelVector at;
  if (!pixel_vector<Width>(k.shape.rows.input, k.shape.columns.input, k.shape.channels, at)) return;
  float sum[Width] = {};
  k.shape.for_windows_over({at.image, at.row, at.column}, [&](int64_t pixel, int place, float share) {
    const auto dy = load<T, Width>(k.dy, pixel + at.channel);
    if (k.winners != nullptr) {
      const auto winners = load<uint8_t, Width>(k.winners, pixel + at.channel);
#pragma unroll
      for (int i = 0; i < Width; ++i) sum[i] += winners.items[i] == place ? dy[i] : 0;
    } else {
#pragma unroll
      for (int i = 0; i < Width; ++i) sum[i] += share * dy[i];
    }
  });
  store_each<T, Width>(k.dx, at.offset, [&](int i) { return sum[i]; });
}

LaunchShape over_outputs(const PoolShape& shape, int width) {
  return thread_per_vector(shape.batch,
                           int64_t{shape.rows.output} * shape.columns.output * shape.channels / width);
}

LaunchShape over_inputs(const PoolShape& shape, int width) {
  return thread_per_vector(shape.batch,
                           int64_t{shape.rows.input} * shape.columns.input * shape.channels / width);
}

}  // namespace

void enqueue(const MaxPool& kernel, CudaStream stream) {
  with_vector(kernel.shape.dtype, kernel.shape.channels, [&]<class T, int Width>() {
    launch(max_pool_kernel<T, Width>, over_outputs(kernel.shape, Width), stream, kernel);
  });
}

void enqueue(const AveragePool& kernel, CudaStream stream) {
  with_vector(kernel.shape.dtype, kernel.shape.channels, [&]<class T, int Width>() {
    launch(average_pool_kernel<T, Width>, over_outputs(kernel.shape, Width), stream, kernel);
  });
}

void enqueue(const PoolGradient& kernel, CudaStream stream) {
  with_vector(kernel.shape.dtype, kernel.shape.channels, [&]<class T, int Width>() {
    launch(pool_gradient_kernel<T, Width>, over_inputs(kernel.shape, Width), stream, kernel);
  });
}

}  // namespace kiln::kernels
