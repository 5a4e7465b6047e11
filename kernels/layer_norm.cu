// Layer norm in one pass each way. Bytes are per element, for 16-bit storage.
//
// The two share one launch. A block has 256 threads, each with 8 channels of a row in registers. A row takes
// a power of two of them, along thread x, so at 40 channels a warp has four rows. Blocks stride down the
// rows, and fetch each while they use the one before.
#include <bit>

#include "kernels/last_block.cuh"
#include "kernels/layer_norm.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

constexpr int kWidth = 8;
using Floats = Pack<float, kWidth>;

dim3 block_for(const ChannelMatrix& matrix) {
  const unsigned span = std::bit_ceil(static_cast<unsigned>(matrix.channels / kWidth));
  return {span, kBlockSize / span};
}

__device__ int thread_index() { return static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x); }

// Each value becomes its sum over the row's threads. Every thread of the block must call it.
template <int kCount>
__device__ void sum_along_row(float (&values)[kCount]) {
  __shared__ float staged[kCount][kBlockSize / kWarpSize];
  for (int lanes = min(static_cast<int>(blockDim.x), kWarpSize) / 2; lanes > 0; lanes /= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] += __shfl_xor_sync(kAllLanes, values[i], lanes);
  }
  if (blockDim.x <= kWarpSize) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (thread_index() % kWarpSize == 0) staged[i][thread_index() / kWarpSize] = values[i];
    values[i] = 0;
  }
  __syncthreads();  // A row's warps read each other's sums.
  const unsigned warps = blockDim.x / kWarpSize;
  for (unsigned warp = threadIdx.y * warps; warp < (threadIdx.y + 1) * warps; ++warp) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] += staged[i][warp];
  }
  __syncthreads();  // The next call writes the same slots.
}

// A thread's place. One that is past the row's end, or the matrix's, takes part in the sums with zeros.
struct Walk {
  __device__ explicit Walk(const ChannelMatrix& matrix)
      : rows(matrix.rows),
        channels(matrix.channels),
        share(math::quick_inverse(static_cast<float>(channels))) {}

  __device__ int channel() const { return static_cast<int>(threadIdx.x) * kWidth; }
  __device__ bool has(int64_t row) const { return row < rows && channel() < channels; }
  __device__ int64_t offset(int64_t row) const { return row * channels + channel(); }
  __device__ Floats vector(const float* values) const {
    return load_if<float, kWidth>(values != nullptr && has(0), values, channel());
  }

  /// Calls use(row, fetch(row)), as often in each thread of a block.
  template <class Fetch, class Use>
  __device__ void for_rows(Fetch fetch, Use use) const {
    const int64_t step = int64_t{gridDim.x} * blockDim.y;
    int64_t first = int64_t{blockIdx.x} * blockDim.y;
    for (auto next = fetch(first + threadIdx.y); first < rows; first += step) {
      const auto current = next;
      next = fetch(first + step + threadIdx.y);
      use(first + threadIdx.y, current);
    }
  }

  /// x + bias, less the row's mean.
  template <class T>
  __device__ Floats centred(int64_t row, const Pack<T, kWidth>& x, const Floats& bias) const {
    float sum[1] = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum[0] += x[i] + bias[i];
    sum_along_row(sum);
    return lanes<kWidth>([&](int i) { return has(row) ? x[i] + bias[i] - sum[0] * share : 0; });
  }

  int64_t rows;
  int channels;
  float share;
};

// layer_norm: the bias of the layer before, and the norm.
//
// Computes  y = c * r * gamma + beta, for c = x + bias - the row's mean,
//           and r = rsqrt(mean(c * c) + epsilon).
// Bytes     2 read + 2 written.
// Barriers  Above 256 channels, two for each of a row's two sums.
template <class T>
__global__ void __launch_bounds__(kBlockSize, 4) layer_norm_kernel(LayerNorm k) {
  const Walk walk(k.matrix);
  const Floats bias = walk.vector(k.bias);
  const Floats gamma = walk.vector(k.gamma);
  const Floats beta = walk.vector(k.beta);
  const auto fetch = [&](int64_t row) { return load_if<T, kWidth>(walk.has(row), k.x, walk.offset(row)); };
  walk.for_rows(fetch, [&](int64_t row, const Pack<T, kWidth>& x) {
    const Floats c = walk.centred(row, x, bias);
    float squares[1] = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) squares[0] += c[i] * c[i];
    sum_along_row(squares);
    const float r = rsqrtf(squares[0] * walk.share + k.epsilon);
    if (walk.has(row))
      store_each<T, kWidth>(k.y, walk.offset(row), [&](int i) { return c[i] * r * gamma[i] + beta[i]; });
  });
}

// Adds the threads' sums down the block, in row order. Every thread must call it, for it has barriers.
__device__ void store_block_sums(const Floats& sums, int channels, float* partials) {
  __shared__ float staged[kBlockSize * kWidth];
  if (partials == nullptr) return;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) staged[thread_index() * kWidth + i] = sums[i];
  __syncthreads();  // A channel is added up by one thread, from what the others have staged.
  for (int channel = thread_index(); channel < channels; channel += kBlockSize) {
    float total = 0;
    for (unsigned y = 0; y < blockDim.y; ++y) total += staged[y * blockDim.x * kWidth + channel];
    partials[blockIdx.x * channels + channel] = total;
  }
  __syncthreads();  // The next call stages in the same memory.
}

template <class T>
struct Fetched {
  Pack<T, kWidth> x, dy;
};

// layer_norm_gradient: the gradient of x, and the sums for the three vectors.
//
// Computes  dx = r * (h - mean(h) - c * r^2 * mean(h * c)), for h = dy * gamma and means along the row, and
//           partial sums over the rows of dx, dy * c * r and dy.
// Bytes     4 read (x, dy) + 2 written.
// Barriers  Those of layer_norm, and two in each call of store_block_sums.
template <class T>
__global__ void __launch_bounds__(kBlockSize, 2) layer_norm_gradient_kernel(LayerNormGradient k) {
  const Walk walk(k.matrix);
  const Floats bias = walk.vector(k.bias);
  const Floats gamma = walk.vector(k.gamma);
  Floats d_bias = {}, d_gamma = {}, d_beta = {};
  const auto fetch = [&](int64_t row) {
    return Fetched<T>{load_if<T, kWidth>(walk.has(row), k.x, walk.offset(row)),
                      load_if<T, kWidth>(walk.has(row), k.dy, walk.offset(row))};
  };
  walk.for_rows(fetch, [&](int64_t row, const Fetched<T>& in) {
    const Floats c = walk.centred(row, in.x, bias);
    float sums[3] = {};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      sums[0] += c[i] * c[i];
      sums[1] += in.dy[i] * gamma[i];
      sums[2] += in.dy[i] * gamma[i] * c[i];
    }
    sum_along_row(sums);
    if (!walk.has(row)) return;
    const float r = rsqrtf(sums[0] * walk.share + k.epsilon);
    store_each<T, kWidth>(k.dx, walk.offset(row), [&](int i) {
      const float dx = r * (in.dy[i] * gamma[i] - sums[1] * walk.share - c[i] * r * r * sums[2] * walk.share);
      d_bias.items[i] += dx;
      d_gamma.items[i] += in.dy[i] * c[i] * r;
      d_beta.items[i] += in.dy[i];
      return dx;
    });
  });
  store_block_sums(d_bias, walk.channels, k.d_bias);
  store_block_sums(d_gamma, walk.channels, k.d_gamma);
  store_block_sums(d_beta, walk.channels, k.d_beta);
}

}  // namespace

void enqueue(const LayerNorm& kernel, CudaStream stream) {
  constexpr int64_t kWave = 4 * 132;  // The blocks that an H100 holds.
  const dim3 block = block_for(kernel.matrix);
  const dim3 grid(static_cast<unsigned>(std::min(ceil_div(kernel.matrix.rows, block.y), kWave)));
  with_type(kernel.matrix.dtype, [&]<class T>() {
    launch(layer_norm_kernel<T>, {grid, block}, stream, kernel);
  });
}

void enqueue(const LayerNormGradient& kernel, CudaStream stream) {
  with_type(kernel.matrix.dtype, [&]<class T>() {
    launch(layer_norm_gradient_kernel<T>, {dim3(kernel.matrix.row_groups()), block_for(kernel.matrix)},
           stream, kernel);
  });
}

}  // namespace kiln::kernels
