// Launch: a thread keeps one vector of channels, with its coefficients and sums in registers, and strides
// down the rows. Thread x and grid y run along the channels, so a warp reads whole 128-byte lines at any
// channel count; grid x, which has no 65,535 limit, runs along the rows.
#include "kernels/channelwise.h"
#include "kernels/norm_gradient.cuh"

namespace kiln::kernels {
namespace {

constexpr int kThreads = ChannelMatrix::kThreads;

template <int Width>
__device__ int first_channel() {
  return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * Width;
}

// Calls use(offset, fetch(offset)) for this thread's rows. Fetching `Depth` rows before using any keeps
// enough bytes in flight to fill the memory bus. The compiler cannot do that itself: outputs may alias
// inputs.
template <int Depth, class Fetch, class Use>
__device__ void for_rows(const ChannelMatrix& matrix, int channel, Fetch fetch, Use use) {
  const int64_t step = static_cast<int64_t>(gridDim.x) * blockDim.y * matrix.channels;
  const int64_t end = matrix.rows * matrix.channels;
  int64_t offset = (static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y) * matrix.channels + channel;
  for (; offset + (Depth - 1) * step < end; offset += Depth * step) {
    decltype(fetch(offset)) fetched[Depth];
#pragma unroll
    for (int i = 0; i < Depth; ++i) fetched[i] = fetch(offset + i * step);
#pragma unroll
    for (int i = 0; i < Depth; ++i) use(offset + i * step, fetched[i]);
  }
  for (; offset < end; offset += step) use(offset, fetch(offset));
}

// Adds the threads' sums down the block, in row order, into this row group's partials.
template <int Width>
__device__ void store_partials(const float (&sums)[2][Width], int channels, float* partials) {
  __shared__ float staged[2][kThreads * Width];
  const int thread = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    staged[0][thread * Width + i] = sums[0][i];
    staged[1][thread * Width + i] = sums[1][i];
  }
  __syncthreads();  // Each column is added up by a thread that did not write it.

  const int tile = static_cast<int>(blockDim.x) * Width;
  const int rows = static_cast<int>(blockDim.y);
  for (int item = thread; item < 2 * tile; item += static_cast<int>(blockDim.x) * rows) {
    const int which = item / tile;
    const int column = item % tile;
    const int channel = static_cast<int>(blockIdx.y) * tile + column;
    float total = 0;
    for (int row = 0; row < rows; ++row) total += staged[which][row * tile + column];
    if (channel < channels)
      partials[(static_cast<int64_t>(blockIdx.x) * 2 + which) * channels + channel] = total;
  }
}

template <class T, int Width>
__global__ void __launch_bounds__(kThreads) channel_moments_kernel(ChannelMoments k) {
  const int channel = first_channel<Width>();
  float sums[2][Width] = {};
  if (channel < k.matrix.channels) {
    const auto pivot = load<T, Width>(k.x, channel);
    if (blockIdx.x == 0 && threadIdx.y == 0) {
      store_each<float, Width>(k.pivot, channel, [&](int i) { return pivot[i]; });
    }
    const auto fetch = [&](int64_t offset) { return load<T, Width>(k.x, offset); };
    for_rows<4>(k.matrix, channel, fetch, [&](int64_t, const Pack<T, Width>& x) {
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        const float d = x[i] - pivot[i];
        sums[0][i] += d;
        sums[1][i] += d * d;
      }
    });
  }
  store_partials(sums, k.matrix.channels, k.partials);
}

// What one row contributes to a thread: up to four vectors and a byte of mask.
template <class T, int Width>
struct Operands {
  Pack<T, Width> x, a, b, x2;
  unsigned mask;
};

template <class T, int Width>
__global__ void __launch_bounds__(kThreads) channel_affine_kernel(ChannelAffine k) {
  const int channel = first_channel<Width>();
  if (channel >= k.matrix.channels) return;
  const auto scale = load_or<float, Width>(k.scale, channel, 1);
  const auto residual_scale = load_or<float, Width>(k.residual_scale, channel, 1);
  const auto residual_shift = load_or<float, Width>(k.residual_shift, channel, 0);
  auto shift = load<float, Width>(k.shift, channel);
#pragma unroll
  for (int i = 0; i < Width; ++i) shift.items[i] += residual_shift[i];
  const auto fetch = [&](int64_t offset) {
    return Operands<T, Width>{.x = load<T, Width>(k.x, offset),
                              .a = load_or<T, Width>(k.residual, offset, 0)};
  };
  for_rows<4>(k.matrix, channel, fetch, [&](int64_t offset, const Operands<T, Width>& in) {
    unsigned mask = 0;
    store_each<T, Width>(k.y, offset, [&](int i) {
      const float sum = scale_shift(in.a[i], residual_scale[i], scale_shift(in.x[i], scale[i], shift[i]));
      mask |= (sum > 0 ? 1U : 0U) << i;
      return activate(sum, k.slope);
    });
    if (k.mask != nullptr) k.mask[static_cast<uint64_t>(offset) / Width] = static_cast<uint8_t>(mask);
  });
}

template <class T, int Width>
__global__ void __launch_bounds__(kThreads) channel_gradient_sums_kernel(ChannelGradientSums k) {
  const int channel = first_channel<Width>();
  float sums[2][Width] = {};
  if (channel < k.matrix.channels) {
    const auto mean = load_or<float, Width>(k.mean, channel, 0);
    const auto scale = load_or<float, Width>(k.scale, channel, 1);
    const auto shift = load_or<float, Width>(k.shift, channel, 0);
    const auto fetch = [&](int64_t offset) {
      return Operands<T, Width>{
          .x = load_or<T, Width>(k.x, offset, 0),
          .a = load<T, Width>(k.dy, offset),
          .b = load_or<T, Width>(k.dy2, offset, 0),
          .mask = k.mask != nullptr ? k.mask[static_cast<uint64_t>(offset) / Width] : 0U};
    };
    for_rows<2>(k.matrix, channel, fetch, [&](int64_t offset, const Operands<T, Width>& in) {
      Pack<T, Width> stored;
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        const bool positive =
            k.mask != nullptr ? (in.mask >> i & 1U) != 0 : scale_shift(in.x[i], scale[i], shift[i]) > 0;
        const float g = leak(in.a[i] + in.b[i], positive, k.slope);
        sums[0][i] += g;
        sums[1][i] += g * (in.x[i] - mean[i]);
        stored.set(i, g);
      }
      if (k.g != nullptr) store(k.g, offset, stored);
    });
  }
  store_partials(sums, k.matrix.channels, k.partials);
}

template <class T, int Width>
__global__ void __launch_bounds__(kThreads) batch_norm_gradient_kernel(BatchNormGradient k) {
  const int channel = first_channel<Width>();
  if (channel >= k.matrix.channels) return;
  const NormGradient<Width> dx(k.mean, k.scale, k.corrections, k.matrix.channels, channel);
  const auto shift = load<float, Width>(k.shift, channel);
  const auto fetch = [&](int64_t offset) {
    return Operands<T, Width>{.x = load<T, Width>(k.x, offset), .a = load<T, Width>(k.dy, offset)};
  };
  for_rows<2>(k.matrix, channel, fetch, [&](int64_t offset, const Operands<T, Width>& in) {
    store_each<T, Width>(k.dx, offset, [&](int i) {
      return dx(i, leak(in.a[i], scale_shift(in.x[i], dx.scale[i], shift[i]) > 0, k.slope), in.x[i]);
    });
  });
}

template <class T, int Width>
__global__ void __launch_bounds__(kThreads) shortcut_gradient_sums_kernel(ShortcutGradientSums k) {
  const int channels = k.matrix.channels;
  const int channel = first_channel<Width>();
  float sums[2][Width] = {};
  float sums2[2][Width] = {};
  if (channel < channels) {
    const auto mean = load<float, Width>(k.mean, channel);
    const auto mean2 = load_or<float, Width>(k.mean2, channel, 0);
    const auto fetch_dy2 = [&](int64_t offset) {
      if (k.sampled.stride == 1) return load_or<T, Width>(k.dy2, offset, 0);
      const int64_t row = k.sampled.row_of(static_cast<unsigned>(offset) / channels);
      return load_or<T, Width>(row >= 0 ? k.dy2 : nullptr, row * channels + channel, 0);
    };
    const auto fetch = [&](int64_t offset) {
      return Operands<T, Width>{
          .x = load<T, Width>(k.x, offset),
          .a = load<T, Width>(k.dy, offset),
          .b = fetch_dy2(offset),
          .x2 = load_or<T, Width>(k.x2, offset, 0),
          .mask = k.mask != nullptr ? k.mask[static_cast<uint64_t>(offset) / Width] : 0U};
    };
    for_rows<2>(k.matrix, channel, fetch, [&](int64_t offset, const Operands<T, Width>& in) {
      store_each<T, Width>(k.g, offset, [&](int i) {
        const float g = leak(in.a[i] + in.b[i], (in.mask >> i & 1U) != 0, k.slope);
        sums[0][i] += g;
        sums[1][i] += g * (in.x[i] - mean[i]);
        sums2[0][i] = sums[0][i];
        sums2[1][i] += g * (in.x2[i] - mean2[i]);
        return g;
      });
    });
  }
  store_partials(sums, channels, k.partials);
  if (k.partials2 == nullptr) return;
  __syncthreads();  // The second sums are staged where the first were.
  store_partials(sums2, channels, k.partials2);
}

template <class T, int Width>
__global__ void __launch_bounds__(kThreads) paired_norm_gradient_kernel(PairedNormGradient k) {
  const int channel = first_channel<Width>();
  if (channel >= k.matrix.channels) return;
  const NormGradient<Width> dx(k.mean, k.scale, k.corrections, k.matrix.channels, channel);
  const NormGradient<Width> dx2(k.mean2, k.scale2, k.corrections2, k.matrix.channels, channel);
  const auto fetch = [&](int64_t offset) {
    return Operands<T, Width>{.x = load<T, Width>(k.x, offset),
                              .a = load<T, Width>(k.g, offset),
                              .x2 = load<T, Width>(k.x2, offset)};
  };
  for_rows<2>(k.matrix, channel, fetch, [&](int64_t offset, const Operands<T, Width>& in) {
    store_each<T, Width>(k.dx, offset, [&](int i) { return dx(i, in.a[i], in.x[i]); });
    store_each<T, Width>(k.dx2, offset, [&](int i) { return dx2(i, in.a[i], in.x2[i]); });
  });
}

LaunchShape shape_of(const ChannelMatrix& matrix) {
  return {dim3(matrix.row_groups(), matrix.column_tiles()),
          dim3(matrix.block_columns(), matrix.block_rows())};
}

}  // namespace

void enqueue(const ChannelMoments& kernel, CudaStream stream) {
  with_vector(kernel.matrix.dtype, kernel.matrix.channels, [&]<class T, int Width>() {
    launch(channel_moments_kernel<T, Width>, shape_of(kernel.matrix), stream, kernel);
  });
}

void enqueue(const ChannelAffine& kernel, CudaStream stream) {
  with_vector(kernel.matrix.dtype, kernel.matrix.channels, [&]<class T, int Width>() {
    launch(channel_affine_kernel<T, Width>, shape_of(kernel.matrix), stream, kernel);
  });
}

void enqueue(const ChannelGradientSums& kernel, CudaStream stream) {
  with_vector(kernel.matrix.dtype, kernel.matrix.channels, [&]<class T, int Width>() {
    launch(channel_gradient_sums_kernel<T, Width>, shape_of(kernel.matrix), stream, kernel);
  });
}

void enqueue(const BatchNormGradient& kernel, CudaStream stream) {
  with_vector(kernel.matrix.dtype, kernel.matrix.channels, [&]<class T, int Width>() {
    launch(batch_norm_gradient_kernel<T, Width>, shape_of(kernel.matrix), stream, kernel);
  });
}

void enqueue(const ShortcutGradientSums& kernel, CudaStream stream) {
  with_vector(kernel.matrix.dtype, kernel.matrix.channels, [&]<class T, int Width>() {
    launch(shortcut_gradient_sums_kernel<T, Width>, shape_of(kernel.matrix), stream, kernel);
  });
}

void enqueue(const PairedNormGradient& kernel, CudaStream stream) {
  with_vector(kernel.matrix.dtype, kernel.matrix.channels, [&]<class T, int Width>() {
    launch(paired_norm_gradient_kernel<T, Width>, shape_of(kernel.matrix), stream, kernel);
  });
}

}  // namespace kiln::kernels
