// The passes of gate.h. All are bound by memory. Bytes are per element, for 16-bit storage.
//
// They share one launch: down the rows (channel_rows.cuh) of one image, which grid z chooses. Grid x takes
// its parts. A thread has two to four rows in flight, as its registers allow.
#include "kernels/activation.cuh"
#include "kernels/channel_rows.cuh"
#include "kernels/gate.h"

namespace kiln::kernels {
namespace {

constexpr int kThreads = ChannelMatrix::kThreads;

template <int Width>
LaunchShape over_images(const ImageMatrices& matrices) {
  LaunchShape shape = down_the_rows<Width>(matrices.each);
  shape.grid.z = matrices.images;
  return shape;
}

__device__ int64_t own_part() { return int64_t{blockIdx.z} * gridDim.x + blockIdx.x; }

// One vector of channels in this block's image.
template <class T, int Width>
struct Column {
  using Floats = Pack<float, Width>;
  using Stored = Pack<T, Width>;

  __device__ explicit Column(const ImageMatrices& matrices)
      : each(matrices.each), channel(first_channel<Width>()), start(blockIdx.z * each.rows * each.channels) {}

  __device__ bool exists() const { return channel < each.channels; }
  /// From one row of a table of fp32 values.
  __device__ Floats vector(const float* table, float absent, int64_t row = 0) const {
    return load_or<float, Width>(table, row * each.channels + channel, absent);
  }
  __device__ Stored fetch(const void* tensor, int64_t offset) const {
    return load_if<T, Width>(tensor != nullptr, tensor, start + offset);
  }

  ChannelMatrix each;
  int channel;
  int64_t start;
};

template <class T, int Width>
__device__ Pack<float, Width> scaled(const Pack<T, Width>& x, const Pack<float, Width>& scale,
                                     const Pack<float, Width>& shift) {
  return lanes<Width>([&](int i) { return scale_shift(x[i], scale[i], shift[i]); });
}

// Adds the threads' sums down the block, in row order, into a row of `table`, if there is one. Every thread
// must call it, for it has barriers.
template <int Width>
__device__ void store_part(const Pack<float, Width>& sums, int channels, float* table, int64_t row) {
  __shared__ float staged[kThreads * Width];
  if (table == nullptr) return;
  const int thread = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
#pragma unroll
  for (int i = 0; i < Width; ++i) staged[thread * Width + i] = sums[i];
  __syncthreads();  // A column is added up by one thread, from what the others have staged.
  const int tile = static_cast<int>(blockDim.x) * Width;
  const int channel = static_cast<int>(blockIdx.y) * tile + thread;
  if (thread < tile && channel < channels) {  // A block has at least as many threads as channels.
    float total = 0;
    for (int y = 0; y < static_cast<int>(blockDim.y); ++y) total += staged[y * tile + thread];
    table[row * channels + channel] = total;
  }
  __syncthreads();  // The next call stages in the same memory.
}

template <class T, int Width>
struct Fetched {
  Pack<T, Width> x, a, b, c;
};

// image_sums: the squeeze of squeeze-excite, or the norms of global response norm.
//
// Computes  each part's sums of a or of a * a, for a = inner(x * scale + shift).
// Bytes     2 read.
// Barriers  Two, in store_part.
template <class T, int Width>
__global__ void __launch_bounds__(kThreads, 3) image_sums_kernel(ImageSums k) {
  const Column<T, Width> column(k.matrices);
  Pack<float, Width> sums = {};
  if (column.exists()) {
    const auto scale = column.vector(k.scale, 1);
    const auto shift = column.vector(k.shift, 0);
    const auto fetch = [&](int64_t offset) { return load<T, Width>(k.x, column.start + offset); };
    for_queued_rows<4>(column.each, column.channel, fetch, [&](int64_t, const Pack<T, Width>& x) {
      const auto a = activated(k.inner, scaled(x, scale, shift));
      sums = lanes<Width>([&](int i) { return sums[i] + (k.squares ? a[i] * a[i] : a[i]); });
    });
  }
  store_part(sums, column.each.channels, k.sums, own_part());
}

// gate_images: a batch norm's second pass, an activation, the gate and a block's tail.
//
// Computes  y = outer(a * gate + offset + residual).
// Bytes     2 read + 2 written, and 2 more for a residual. Separate passes move 8, and 14 with a tail.
template <class T, int Width>
__global__ void __launch_bounds__(kThreads, 2) gate_images_kernel(GateImages k) {
  const Column<T, Width> column(k.matrices);
  if (!column.exists()) return;
  const auto scale = column.vector(k.scale, 1);
  const auto shift = column.vector(k.shift, 0);
  const auto gate = column.vector(k.gate, 1, blockIdx.z);
  const auto offsets = column.vector(k.offset, 0);
  const auto fetch = [&](int64_t offset) {
    return Fetched<T, Width>{column.fetch(k.x, offset), column.fetch(k.residual, offset)};
  };
  for_queued_rows<4>(column.each, column.channel, fetch, [&](int64_t offset, const Fetched<T, Width>& in) {
    const auto a = activated(k.inner, scaled(in.x, scale, shift));
    const auto u = lanes<Width>([&](int i) { return scale_shift(a[i], gate[i], offsets[i]) + in.a[i]; });
    const auto y = activated(k.outer, u);
    store_each<T, Width>(k.y, column.start + offset, [&](int i) { return y[i]; });
  });
}

// gate_sums: back through the tail, and every sum that the gate and the batch norm need. See gate.h.
//
// Computes  g = (dy + dy2) * outer'(u), and each part's sums of g * a, g, g * inner' and p * inner', and of
//           the last two times x - mean.
// Bytes     4 read (dy, x), as for a batch norm alone. With dy2, a residual and g, 10.
// Launch    Four channels a thread. With eight, the six sums would leave room for one block an SM.
// Barriers  Two in each call of store_part.
template <class T, int Width>
__global__ void __launch_bounds__(kThreads, 2) gate_sums_kernel(GateSums k) {
  const Column<T, Width> column(k.matrices);
  Pack<float, Width> d_gate = {}, d_offset = {}, direct[2] = {}, pooled[2] = {};
  if (column.exists()) {
    const auto scale = column.vector(k.scale, 1);
    const auto shift = column.vector(k.shift, 0);
    const auto mean = column.vector(k.mean, 0);
    const auto gate = column.vector(k.gate, 1, blockIdx.z);
    const auto offsets = column.vector(k.offset, 0);
    const auto fetch = [&](int64_t offset) {
      return Fetched<T, Width>{column.fetch(k.x, offset), column.fetch(k.dy, offset),
                               column.fetch(k.dy2, offset), column.fetch(k.residual, offset)};
    };
    for_queued_rows<sizeof(T) == 2 ? 3 : 2>(
        column.each, column.channel, fetch, [&](int64_t offset, const Fetched<T, Width>& in) {
          auto a = scaled(in.x, scale, shift);
          const auto inner = activate_in_place(k.inner, a);
          const auto outer = derivatives_at(
              k.outer, lanes<Width>([&](int i) { return scale_shift(a[i], gate[i], offsets[i]) + in.c[i]; }));
          Pack<T, Width> g;
#pragma unroll
          for (int i = 0; i < Width; ++i) {
            g.set(i, gated(outer[i], in.a[i] + in.b[i]));
            const float through = gated(inner[i], g[i]);
            const float slope = inner[i] * PoolingSlope(k.squares)(a[i]);
            d_gate.items[i] += g[i] * a[i];
            d_offset.items[i] += g[i];
            direct[0].items[i] += through;
            direct[1].items[i] += through * (in.x[i] - mean[i]);
            pooled[0].items[i] += slope;
            pooled[1].items[i] += slope * (in.x[i] - mean[i]);
          }
          if (k.g != nullptr) store(k.g, column.start + offset, g);
        });
  }
  const int channels = column.each.channels;
  store_part(d_gate, channels, k.d_gate, own_part());
  store_part(d_offset, channels, k.d_offset, own_part());
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    store_part(direct[which], channels, k.direct, 2 * own_part() + which);
    store_part(pooled[which], channels, k.pooled, 2 * own_part() + which);
  }
}

// gate_gradient: the second pass.
//
// Computes  dx = batch_norm_dx((g * gate + d_sums * p) * inner', ...).
// Bytes     4 read (g, x) + 2 written, as for a batch norm alone.
template <class T, int Width>
__global__ void __launch_bounds__(kThreads, 2) gate_gradient_kernel(GateGradient k) {
  const Column<T, Width> column(k.matrices);
  if (!column.exists()) return;
  const auto scale = column.vector(k.scale, 1);
  const auto shift = column.vector(k.shift, 0);
  const auto mean = column.vector(k.mean, 0);
  const auto g_mean = column.vector(k.corrections, 0);
  const auto x_weight = column.vector(k.corrections, 0, 1);
  const auto gate = column.vector(k.gate, 1, blockIdx.z);
  const auto d_sums = column.vector(k.d_sums, 0, own_part());
  const auto fetch = [&](int64_t offset) {
    return Fetched<T, Width>{column.fetch(k.x, offset), column.fetch(k.g, offset)};
  };
  for_queued_rows<2>(column.each, column.channel, fetch, [&](int64_t offset, const Fetched<T, Width>& in) {
    auto a = scaled(in.x, scale, shift);
    const auto inner = activate_in_place(k.inner, a);
    store_each<T, Width>(k.dx, column.start + offset, [&](int i) {
      const float da = in.a[i] * gate[i] + d_sums[i] * PoolingSlope(k.squares)(a[i]);
      return batch_norm_dx(gated(inner[i], da), in.x[i], mean[i], scale[i], g_mean[i], x_weight[i]);
    });
  });
}

template <class T>
constexpr int kWidest = 16 / sizeof(T);

}  // namespace

void enqueue(const ImageSums& kernel, CudaStream stream) {
  with_type(kernel.matrices.each.dtype, [&]<class T>() {
    launch(image_sums_kernel<T, kWidest<T>>, over_images<kWidest<T>>(kernel.matrices), stream, kernel);
  });
}

void enqueue(const GateImages& kernel, CudaStream stream) {
  with_type(kernel.matrices.each.dtype, [&]<class T>() {
    launch(gate_images_kernel<T, kWidest<T>>, over_images<kWidest<T>>(kernel.matrices), stream, kernel);
  });
}

void enqueue(const GateSums& kernel, CudaStream stream) {
  with_type(kernel.matrices.each.dtype, [&]<class T>() {
    launch(gate_sums_kernel<T, 4>, over_images<4>(kernel.matrices), stream, kernel);
  });
}

void enqueue(const GateGradient& kernel, CudaStream stream) {
  with_type(kernel.matrices.each.dtype, [&]<class T>() {
    launch(gate_gradient_kernel<T, kWidest<T>>, over_images<kWidest<T>>(kernel.matrices), stream, kernel);
  });
}

}  // namespace kiln::kernels
