// Depthwise convolutions as stencils over tiles in shared memory (depthwise_tile.cuh, which has the launch).
// Bytes are per element at stride 1, for 16-bit storage. Tiles overlap, and find the overlap in the L2 cache.
// A kernel is compiled for each size and stride. It chooses its storage type and activation as it runs.
#include "kernels/depthwise_tile.cuh"

namespace kiln::kernels {
namespace depthwise {
namespace {

constexpr int kColumns = 2 * kStrip;  // Of a tile, in pixels of x.
using Strip = Pack<float, kStrip>;

// This thread's channel of the strip that begins at a pixel of the window. Zeros outside the tensor.
__device__ Strip load_strip(DType dtype, const void* tensor, const Window& window, int row, int column) {
  Strip values;
  with_storage(dtype, [&](auto type) {
    values = lanes<kStrip>([&](int i) {
      const bool wanted = tensor != nullptr && window.has(row, column + i);
      return load_if<decltype(type), 1>(wanted, tensor, window.offset(row, column + i) + own_channel())[0];
    });
  });
  return values;
}

// Leaves the values as they were rounded.
__device__ void store_strip(DType dtype, void* tensor, const Window& window, int row, int column,
                            Strip& values) {
  with_storage(dtype, [&](auto type) {
#pragma unroll
    for (int i = 0; i < kStrip; ++i) {
      Pack<decltype(type), 1> stored;
      stored.set(0, values[i]);
      values.set(i, stored[0]);
      if (window.has(row, column + i)) store(tensor, window.offset(row, column + i) + own_channel(), stored);
    }
  });
}

__device__ float own_value(const float* vector, float absent) {
  return vector != nullptr ? vector[own_channel()] : absent;
}

template <int kSize>
__device__ float pivot_of(const DepthwiseForward& k, const Filters<kSize>& filters) {
  const float x = load_as(k.shape.dtype, k.x, k.pivot_pixel() * k.shape.channels + own_channel());
  float gain = 0;
#pragma unroll 1
  for (int tap = 0; tap < kSize * kSize; ++tap) gain += filters[tap];
  const Pack<float, 1> z{{scale_shift(x, own_value(k.scale, 1), own_value(k.shift, 0))}};
  return gain * activated(k.before, z)[0];
}

// depthwise_forward: a batch norm's second pass, the convolution, and the next batch norm's first pass.
//
// Computes  y = after(y_scale * z + y_shift), for z[r, c] = the sum of filter[i, j] * a[r s + i, c s + j],
//           where s is the stride and a is before(x * scale + shift), padded. Then either partial sums of
//           d and d * d, for d = y - pivot, or each image's sums of y.
// Bytes     2 read + 2 written, where channel_affine, a convolution and channel_moments move 10.
// Launch    A tile is 8 rows of y, by 16 columns at stride 1 and 8 at stride 2.
// Barriers  One after staging the filters, two around each staging of a tile, and one in sum_over_rows.
template <int kSize, int kStride>
__global__ void __launch_bounds__(kThreads, 4) depthwise_forward_kernel(DepthwiseForward k, Tiling tiling) {
  constexpr int kAcross = kColumns / kStride;
  __shared__ Tile<(kRows - 1) * kStride + kSize, (kAcross - 1) * kStride + kSize, kStride> tile;
  __shared__ Filters<kSize> filters;
  const DepthwiseShape& s = k.shape;
  const bool has_channel = own_channel() < s.channels;
  filters.fill(s, k.filter);
  __syncthreads();  // A channel's taps are staged by several threads.
  const float pivot = has_channel && k.partials != nullptr ? pivot_of(k, filters) : 0;
  float sums[2] = {};

  tiling.for_own(s.batch, [&](int image, int down, int across) {
    const Window out{s.out_height, s.out_width, s.channels, image, down * kRows, across * kAcross};
    const Window in{
        s.height, s.width, s.channels, image, out.top * kStride - s.top, out.left * kStride - s.left};
    tile.fill(s.dtype, k.x, in);
    if (k.shift != nullptr) tile.activate(k.before, k.scale, k.shift, in);
    __syncthreads();  // A thread reads pixels that others have staged.
#pragma unroll 1
    for (int column = 0; column < kAcross && has_channel && out.has(own_row(), column); column += kStrip) {
      Strip y = {};
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        const float* a = tile.at(own_row() * kStride + i, column * kStride);
#pragma unroll
        for (int j = 0; j < kSize; ++j) {
#pragma unroll
          for (int p = 0; p < kStrip; ++p)
            y.items[p] += filters[i * kSize + j] * a[(p * kStride + j) * kSlice];
        }
      }
      if (k.y_shift != nullptr) {
        const float scale = own_value(k.y_scale, 1);
        const float shift = own_value(k.y_shift, 0);
        y = activated(k.after, lanes<kStrip>([&](int p) { return scale_shift(y[p], scale, shift); }));
      }
      store_strip(s.dtype, k.y, out, own_row(), column, y);
#pragma unroll
      for (int p = 0; p < kStrip; ++p) {
        const float d = out.has(own_row(), column + p) ? y[p] - pivot : 0;
        sums[0] += d;
        sums[1] += d * d;
      }
    }
    __syncthreads();  // The next tile is staged over this one.
  });

  sum_over_rows(sums, [&](int which, float total) {
    if (!has_channel) return;
    if (k.partials != nullptr) k.partials[(own_group() * 2 + which) * s.channels + own_channel()] = total;
    if (k.partials != nullptr && own_group() + which == 0) k.pivot[own_channel()] = pivot;
    if (k.image_sums != nullptr && which == 0) k.image_sums[own_group() * s.channels + own_channel()] = total;
  });
}

// depthwise_backward: both gradients, and the first pass of the gradient of the batch norm before them.
//
// Computes  For each pixel of x, and each tap (i, j) that takes it to a pixel of y: da += filter[i, j] * dy,
//           and d_filter[i, j] += a * dy. The two read the same dy, so only that is staged with an overlap,
//           and the activation is computed once a pixel. Then g = da * before'(z) + addend, and partial sums
//           of g and g * (x - mean).
// Bytes     4 read (dy, x) + 2 written, where two convolutions and channel_gradient_sums move 12.
// Launch    A tile is 16 columns of x by 8 rows for each step of the stride. It begins at a multiple of the
//           stride in the padded image, so the taps that reach each pixel are known when it is compiled.
// Barriers  Two around each staging of a tile, of which the first serves the filters too, and one in
//           sum_over_rows.
template <int kSize, int kStride>
__global__ void __launch_bounds__(kThreads, kSize == 3 ? 4 : 3)
    depthwise_backward_kernel(DepthwiseBackward k, Tiling tiling) {
  constexpr int kTaps = kSize * kSize;
  constexpr int kOverlap = (kSize - 1) / kStride;
  __shared__ Tile<kRows + kOverlap, kColumns / kStride + kOverlap, 1> tile;
  __shared__ Filters<kSize> filters;
  const DepthwiseShape& s = k.shape;
  const bool has_channel = own_channel() < s.channels;
  filters.fill(s, k.filter);
  float sums[kTaps + 2] = {};  // The filter's, and then the two of g.

  const auto do_strip = [&](const Window& in, int phase, int column) {
    const int row = own_row() * kStride + phase;
    const Strip x = load_strip(s.dtype, k.x, in, row, column);
    const float scale = own_value(k.scale, 1);
    const float shift = own_value(k.shift, 0);
    Strip a = lanes<kStrip>([&](int p) { return scale_shift(x[p], scale, shift); });
    const Strip derivative = activate_in_place(k.before, a);
    a = lanes<kStrip>([&](int p) { return in.has(row, column + p) ? a[p] : 0; });
    Strip da = {};
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (i % kStride != phase) continue;
      const float* dy = tile.at(own_row() + kOverlap - i / kStride, column / kStride + kOverlap);
#pragma unroll
      for (int j = 0; j < kSize; ++j) {
#pragma unroll
        for (int p = j % kStride; p < kStrip; p += kStride) {
          const float term = dy[(p - j) / kStride * kSlice];
          da.items[p] += filters[i * kSize + j] * term;
          sums[i * kSize + j] += a[p] * term;
        }
      }
    }
    const Strip addend = load_strip(s.dtype, k.addend, in, row, column);
    Strip g = lanes<kStrip>(
        [&](int p) { return in.has(row, column + p) ? gated(derivative[p], da[p]) + addend[p] : 0; });
    if (k.g != nullptr) store_strip(s.dtype, k.g, in, row, column, g);
    const float mean = own_value(k.mean, 0);
#pragma unroll
    for (int p = 0; p < kStrip; ++p) {
      sums[kTaps] += g[p];
      sums[kTaps + 1] += g[p] * (x[p] - mean);
    }
  };

  tiling.for_own(s.batch, [&](int image, int down, int across) {
    const Window in{s.height,
                    s.width,
                    s.channels,
                    image,
                    down * kRows * kStride - s.top % kStride,
                    across * kColumns - s.left % kStride};
    tile.fill(s.dtype, k.dy,
              {s.out_height, s.out_width, s.channels, image, (in.top + s.top) / kStride - kOverlap,
               (in.left + s.left) / kStride - kOverlap});
    __syncthreads();  // A thread reads pixels that others have staged.
#pragma unroll 1
    for (int turn = 0; turn < kStride * kColumns / kStrip; ++turn) {
      const int phase = turn % kStride;
      const int column = turn / kStride * kStrip;
      if (has_channel && in.top + own_row() * kStride + phase < s.height && in.left + column < s.width)
        do_strip(in, phase, column);
    }
    __syncthreads();  // The next tile is staged over this one.
  });

  sum_over_rows(sums, [&](int which, float total) {
    if (!has_channel) return;
    if (which < kTaps && k.filter_partials != nullptr)
      k.filter_partials[(own_group() * s.channels + own_channel()) * kTaps + which] = total;
    if (which >= kTaps && k.partials != nullptr)
      k.partials[(own_group() * 2 + which - kTaps) * s.channels + own_channel()] = total;
  });
}

}  // namespace
}  // namespace depthwise

void enqueue(const DepthwiseForward& kernel, CudaStream stream) {
  using namespace depthwise;
  const DepthwiseShape& s = kernel.shape;
  with_taps(s, [&]<int kSize, int kStride>() {
    launch(depthwise_forward_kernel<kSize, kStride>, over_slices(s), stream, kernel,
           Tiling::of(s.out_height, s.out_width, kRows, kColumns / kStride));
  });
}

void enqueue(const DepthwiseBackward& kernel, CudaStream stream) {
  using namespace depthwise;
  const DepthwiseShape& s = kernel.shape;
  with_taps(s, [&]<int kSize, int kStride>() {
    launch(depthwise_backward_kernel<kSize, kStride>, over_slices(s), stream, kernel,
           Tiling::of(s.height + s.top % kStride, s.width + s.left % kStride, kRows * kStride, kColumns));
  });
}

}  // namespace kiln::kernels
