// Batch norm, an activation f and a max pool as one pass each way. Both are bound by memory. Bytes are per
// element of x, for 16-bit storage and a stride of 2; arithmetic is fp32.
#include "kernels/activation.cuh"
#include "kernels/norm_gradient.cuh"
#include "kernels/norm_pool.h"
#include "kernels/pixel.cuh"

namespace kiln::kernels {
namespace {

// Left to itself, ptxas spills registers to fit more blocks on an SM than these kernels need.
constexpr int kMinBlocks = 3;
// Form::any needs more than the 80 registers that three blocks leave a thread.
constexpr int kMinBlocksOfAny = 2;

// norm_pool: a ResNet's stem after its convolution, with no normalised tensor stored.
//
// Computes  y = max_pool(f(x * scale + shift)). For backward, `winners` gets each maximum's place in its
//           window and `chosen` the x that it came from.
// Bytes     2 read + 1.25 written (y, chosen, winners), where separate kernels move 6.75.
// Launch    256 threads a block, a thread for each vector of y. Overlapping windows meet in the cache.
template <class T, int Width, Form kForm>
__global__ void __launch_bounds__(kBlockSize, kForm == Form::any ? kMinBlocksOfAny : kMinBlocks)
    norm_pool_kernel(NormPool k) {
  PixelVector at;
  if (!pixel_vector<Width>(k.shape.rows.output, k.shape.columns.output, k.shape.channels, at)) return;
  const auto scale = load<float, Width>(k.scale, at.channel);
  const auto shift = load<float, Width>(k.shift, at.channel);
  float best[Width] = {};
  float chosen[Width] = {};
  Pack<uint8_t, Width> winners = {};
  bool first = true;
  // A rectifier keeps the order of its inputs, so it is applied to the winner alone. SiLU and GELU do not.
  k.shape.for_inputs_of({at.image, at.row, at.column}, [&](int64_t pixel, int place, float) {
    const auto x = load<T, Width>(k.x, pixel + at.channel);
    auto values = lanes<Width>([&](int i) { return scale_shift(x[i], scale[i], shift[i]); });
    if constexpr (kForm == Form::any) values = activated(k.activation, values);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (first || beats(values[i], best[i])) {
        best[i] = values[i];
        chosen[i] = x[i];
        winners.items[i] = static_cast<uint8_t>(place);
      }
    }
    first = false;
  });
  store_each<T, Width>(k.y, at.offset, [&](int i) {
    return kForm == Form::rectifier ? Rectifier{k.activation.parameter}(best[i]) : best[i];
  });
  if (k.winners == nullptr) return;
  store(k.winners, at.offset, winners);
  store_each<T, Width>(k.chosen, at.offset, [&](int i) { return chosen[i]; });
}

// norm_pool_gradient: the second pass of batch norm's gradient, behind the pool.
//
// Computes  dx = scale * (G - g_mean - (x - mean) * x_weight), where a pixel's G is the sum of g over the
//           windows that it won. g is the pooled gradient, already taken back through the activation.
// Bytes     2.75 read (x, g, winners) + 2 written, where separate kernels move 8.75.
// Launch    256 threads a block, a thread for each vector of dx. It gathers from the windows over its pixel,
//           so there are no atomics and nothing to clear first.
template <class T, int Width>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks) norm_pool_gradient_kernel(NormPoolGradient k) {
  PixelVector at;
  if (!pixel_vector<Width>(k.shape.rows.input, k.shape.columns.input, k.shape.channels, at)) return;
  const auto x = load<T, Width>(k.x, at.offset);
  float g[Width] = {};
  k.shape.for_windows_over({at.image, at.row, at.column}, [&](int64_t pixel, int place, float) {
    const auto term = load<T, Width>(k.g, pixel + at.channel);
    const auto winners = load<uint8_t, Width>(k.winners, pixel + at.channel);
#pragma unroll
    for (int i = 0; i < Width; ++i) g[i] += winners.items[i] == place ? term[i] : 0;
  });
  const NormGradient<Width> dx(k.mean, k.scale, k.corrections, k.shape.channels, at.channel);
  store_each<T, Width>(k.dx, at.offset, [&](int i) { return dx(i, g[i], x[i]); });
}

}  // namespace

void enqueue(const NormPool& kernel, CudaStream stream) {
  const PoolShape& shape = kernel.shape;
  const int64_t per_image = shape.output_pixels() / shape.batch * shape.channels;
  with_form(shape.dtype, shape.channels, kernel.activation, [&]<class T, int Width, Form kForm>() {
    launch(norm_pool_kernel<T, Width, kForm>, thread_per_vector(shape.batch, per_image / Width), stream,
           kernel);
  });
}

void enqueue(const NormPoolGradient& kernel, CudaStream stream) {
  const PoolShape& shape = kernel.shape;
  const int64_t per_image = shape.input_pixels() / shape.batch * shape.channels;
  with_vector(shape.dtype, shape.channels, [&]<class T, int Width>() {
    launch(norm_pool_gradient_kernel<T, Width>, thread_per_vector(shape.batch, per_image / Width), stream,
           kernel);
  });
}

}  // namespace kiln::kernels
