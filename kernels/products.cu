// Narrow products on the tensor cores, with the pass that follows them. Storage is 16-bit, arithmetic fp32.
// Bytes are per element of the result, for a depth of a quarter of its channels.
//
// They share one launch. A block has 192 threads, and makes one tile (product_tile.cuh) after another. Grid x
// runs along the channels, so that the blocks which read the same rows do so together, and meet in the L2
// cache. Grid y strides down the rows, in one wave of two blocks an SM.
#include "kernels/activation.cuh"
#include "kernels/product_tile.cuh"
#include "kernels/products.h"

namespace kiln::kernels {
namespace {

constexpr int kMinBlocks = 2;
constexpr int kWaveBlocks = 132 * kMinBlocks;  // An H100's. It fixes the order of the sums, on any card.

// What is as good as zero beside the other terms, and can be divided by, stands in for less.
__device__ Pack<float, 8> divisors(const Pack<float, 8>& scales) {
  constexpr float kLeast = 0x1p-60F;
  return lanes<8>([&](int c) { return fabsf(scales[c]) < kLeast ? kLeast : scales[c]; });
}

// product_affine: a 1x1 convolution with its batch norm, the residual add and the activation.
//
// Computes  y = f(z), for z = (left * filter') * scale + shift + residual * residual_scale + residual_shift,
//           and a `mask` bit z > 0 or the `derivatives`. With `kPair`, the residual is left2 * filter2'.
// Bytes     2.5 read + 2.125 written, where a convolution and channel_affine move 8.625.
// Launch    As above, with eight loads in flight, in the product and after it.
// Barriers  Two around each staging of a filter: once a block if all of it fits, and otherwise in each tile.
template <class T, bool kPair, Form kForm>
__global__ void __launch_bounds__(kTileThreads, kMinBlocks) product_affine_kernel(ProductAffine all) {
  using Tile = ProductTile<T>;
  constexpr int kWidth = Tile::kWidth;
  const ChannelAffine& k = all.pass;
  const bool stays_staged = !kPair && all.depth <= Tile::kStagedDepth;

  for (unsigned index = blockIdx.y; index < ceil_div(k.matrix.rows, Tile::kRows); index += gridDim.y) {
    Tile tile(k.matrix, static_cast<int>(index));
    const auto vector = [&](const float* values, float absent) {
      return load_or<float, kWidth>(values, tile.channel(), absent);
    };
    const auto scale_by = [&](const Pack<float, kWidth>& scale, const Pack<float, kWidth>& shift) {
      tile.apply([&](float sum, int c) { return scale_shift(sum, scale[c], shift[c]); });
    };
    tile.template add_product<false>(all.left, all.filter, all.depth, stays_staged && index >= gridDim.y);
    if constexpr (kPair) {
      // The two products share their sums, so the first is put into the second's units.
      const auto scale = vector(k.scale, 1);
      const auto units = divisors(vector(k.residual_scale, 1));
      tile.apply([&](float sum, int c) { return sum * __fdividef(scale[c], units[c]); });
      tile.template add_product<false>(all.left2, all.filter2, all.depth2, false);
    }
    scale_by(kPair ? divisors(vector(k.residual_scale, 1)) : vector(k.scale, 1), vector(k.shift, 0));
    if (k.residual_shift != nullptr) scale_by(vector(nullptr, 1), vector(k.residual_shift, 0));

    const auto residual_scale = vector(k.residual_scale, 1);
    Pack<T, kWidth> residuals[Tile::kLaneRows];
#pragma unroll
    for (int i = 0; i < Tile::kLaneRows; ++i)
      residuals[i] = load_if<T, kWidth>(!kPair && k.residual != nullptr, k.residual, tile.offset(i));
    const auto z_of = [&](int i, int c) {
      return kPair ? tile.at(i, c) : scale_shift(residuals[i][c], residual_scale[c], tile.at(i, c));
    };
#pragma unroll
    for (int i = 0; i < Tile::kLaneRows; ++i) {
      if constexpr (kForm == Form::any) {
#pragma unroll
        for (int c = 0; c < kWidth; ++c) tile.at(i, c) = z_of(i, c);
      } else if (tile.has(i)) {
        unsigned mask = 0;
        store_each<T, kWidth>(k.y, tile.offset(i), [&](int c) {
          const float z = z_of(i, c);
          mask |= (z > 0 ? 1U : 0U) << c;
          return Rectifier{k.activation.parameter}(z);
        });
        if (k.mask != nullptr) k.mask[tile.offset(i) / kWidth] = static_cast<uint8_t>(mask);
      }
    }
    if constexpr (kForm == Form::any) {
      // Every activation's code is too long to repeat for each row.
#pragma unroll 1
      for (int i = 0; i < Tile::kLaneRows; ++i) {
        const auto z = tile.pop_row();
        if (tile.has(i)) store_activated<T>(k.activation, z, k.y, k.derivatives, tile.offset(i));
      }
    }
  }
}

// Adds up a group's four lanes. Each exchange halves the channels that a lane still carries, so it ends with
// two: 2 * in_group() and the next.
__device__ void sum_over_group(float (&values)[8]) {
#pragma unroll
  for (int kept = 4; kept >= 2; kept /= 2) {
    const bool upper = (threadIdx.x & kept / 2) != 0;
#pragma unroll
    for (int c = 0; c < kept; ++c) {
      const float given = upper ? values[c] : values[c + kept];
      values[c] = (upper ? values[c + kept] : values[c]) + __shfl_xor_sync(kAllLanes, given, kept / 2);
    }
  }
}

// Adds up the warps' two sums, and has one thread call put(which, channel, total) for each.
template <class Tile, class Put>
__device__ void sum_over_warps(const float (&sums)[2][2], int channels, Put put) {
  __shared__ float staged[kTileWarps][2][Tile::kColumns];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    staged[Tile::warp()][i / 2][threadIdx.x % kWarpSize * 2 + i % 2] = sums[i / 2][i % 2];
  __syncthreads();  // One thread adds up what the warps have staged for a channel.

  const int which = static_cast<int>(threadIdx.x) / Tile::kColumns;
  const int column = static_cast<int>(threadIdx.x) % Tile::kColumns;
  const int channel = static_cast<int>(blockIdx.x) * Tile::kColumns + column;
  if (which >= 2 || channel >= channels) return;
  float total = 0;
  for (const auto& of_warp : staged) total += of_warp[which][column];
  put(which, channel, total);
}

// product_sums: a 1x1 convolution's data gradient, and the first pass of the gradient of the tail before it.
//
// Computes  g = (left * filter + dy2) * f'(z), from the `mask` or the `derivatives`, and partial sums over
//           the rows of g as it is stored, and with `kWeighs` of g * (x - mean).
// Bytes     2.625 read + 2 written, where a convolution and channel_gradient_sums move 8.625. x adds 2.
// Launch    As above, with eight loads in flight, in the product and after it.
// Barriers  Two around staging the filter, and one in sum_over_warps.
template <class T, bool kWeighs, Form kForm>
__global__ void __launch_bounds__(kTileThreads, kMinBlocks)
    product_sums_kernel(ProductSums all, unsigned row_groups) {
  using Tile = ProductTile<T>;
  constexpr int kWidth = Tile::kWidth;
  constexpr int kAtOnce = (kWeighs ? 4 : 8) / (kForm == Form::any ? 2 : 1);
  const ShortcutGradientSums& k = all.pass;
  const bool stays_staged = all.depth <= Tile::kStagedDepth;
  float totals[2][2] = {};

  for (unsigned index = blockIdx.y; index < ceil_div(k.matrix.rows, Tile::kRows); index += gridDim.y) {
    Tile tile(k.matrix, static_cast<int>(index));
    tile.template add_product<true>(all.left, all.filter, all.depth, stays_staged && index >= gridDim.y);
    float sums[2][kWidth] = {};
#pragma unroll
    for (int first = 0; first < Tile::kLaneRows; first += kAtOnce) {
      Pack<T, kWidth> dy2[kAtOnce];
      Pack<T, kWidth> x[kAtOnce];
      Pack<T, kWidth> derivatives[kAtOnce];
      unsigned masks[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const int row = k.sampled.skips() ? k.sampled.row_of(tile.row(first + j)) : tile.row(first + j);
        dy2[j] =
            load_if<T, kWidth>(row >= 0 && k.dy2 != nullptr, k.dy2, row * k.matrix.channels + tile.channel());
        x[j] = load_if<T, kWidth>(kWeighs, k.x, tile.offset(first + j));
        derivatives[j] = load_if<T, kWidth>(kForm == Form::any, k.derivatives, tile.offset(first + j));
        masks[j] = kForm == Form::any ? 0 : k.mask[tile.offset(first + j) / kWidth];
      }
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        if (!tile.has(first + j)) continue;
        Pack<T, kWidth> g;
#pragma unroll
        for (int c = 0; c < kWidth; ++c) {
          const float dy = tile.at(first + j, c) + dy2[j][c];
          g.set(c, kForm == Form::any ? gated(derivatives[j][c], dy)
                                      : leak(dy, (masks[j] >> c & 1U) != 0, k.activation.parameter));
          sums[0][c] += g[c];
          sums[1][c] += g[c] * x[j][c];
        }
        store(k.g, tile.offset(first + j), g);
      }
    }
    sum_over_group(sums[0]);
    if constexpr (kWeighs) sum_over_group(sums[1]);
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      totals[0][c] += sums[0][c];
      // The mean comes off after only 32 rows, while fp32 has bits to spare.
      if constexpr (kWeighs)
        totals[1][c] += sums[1][c] - sums[0][c] * k.mean[tile.channel() + 2 * Tile::in_group() + c];
    }
  }
  // The matrix has more row groups than this grid, and the spare ones get zeros.
  sum_over_warps<Tile>(totals, k.matrix.channels, [&](int which, int channel, float total) {
    for (unsigned group = blockIdx.y; group < row_groups; group += gridDim.y, total = 0)
      k.partials[(group * 2 + which) * k.matrix.channels + channel] = total;
  });
}

// product_image_sums: a 1x1 convolution, and the sums that a global response norm takes of it.
//
// Computes  x = left * filter', and each part's sums of a or of a * a, for a = inner(x * scale + shift).
// Bytes     0.5 read + 2 written, where a convolution and image_sums move 4.5.
// Launch    As above, but grid z chooses an image, and grid y takes its parts.
// Barriers  Two around staging the filter, and one in sum_over_warps.
template <class T>
__global__ void __launch_bounds__(kTileThreads, kMinBlocks) product_image_sums_kernel(ProductImageSums all) {
  using Tile = ProductTile<T>;
  constexpr int kWidth = Tile::kWidth;
  const ImageSums& k = all.pass;
  const ChannelMatrix& each = k.matrices.each;
  const int64_t first_row = blockIdx.z * each.rows;
  float sums[kWidth] = {};

  for (unsigned index = blockIdx.y; index < ceil_div(each.rows, Tile::kRows); index += gridDim.y) {
    Tile tile(each, static_cast<int>(index));
    tile.template add_product<false>(static_cast<const T*>(all.left) + first_row * all.depth, all.filter,
                                     all.depth, all.depth <= Tile::kStagedDepth && index >= gridDim.y);
    const auto scale = load_or<float, kWidth>(k.scale, tile.channel(), 1);
    const auto shift = load<float, kWidth>(k.shift, tile.channel());
#pragma unroll 1
    for (int i = 0; i < Tile::kLaneRows; ++i) {
      const auto x = tile.pop_row();
      if (!tile.has(i)) continue;
      store_each<T, kWidth>(all.x, first_row * each.channels + tile.offset(i), [&](int c) { return x[c]; });
      const auto a =
          activated(k.inner, lanes<kWidth>([&](int c) { return scale_shift(x[c], scale[c], shift[c]); }));
#pragma unroll
      for (int c = 0; c < kWidth; ++c) sums[c] += k.squares ? a[c] * a[c] : a[c];
    }
  }
  sum_over_group(sums);
  const float totals[2][2] = {{sums[0], sums[1]}, {}};
  sum_over_warps<Tile>(totals, each.channels, [&](int which, int channel, float total) {
    if (which == 0) k.sums[(blockIdx.z * gridDim.y + blockIdx.y) * each.channels + channel] = total;
  });
}

LaunchShape over_tiles(const ChannelMatrix& matrix) {
  using Tile = ProductTile<__half>;
  const int64_t across = ceil_div(matrix.channels, Tile::kColumns);
  const int64_t most = std::min<int64_t>(ceil_div(matrix.rows, Tile::kRows), matrix.row_groups());
  const int64_t down = std::clamp<int64_t>(kWaveBlocks / across, 1, most);
  return {dim3(static_cast<unsigned>(across), static_cast<unsigned>(down)), dim3(kTileThreads)};
}

// Calls visit<T, flag, Form>().
template <class Visit>
void with_instance(DType dtype, bool flag, Activation activation, Visit visit) {
  const auto formed = [&]<class T, bool kFlag>() {
    activation.is<Rectifier>() ? visit.template operator()<T, kFlag, Form::rectifier>()
                               : visit.template operator()<T, kFlag, Form::any>();
  };
  with_type(dtype, [&]<class T>() {
    if constexpr (sizeof(T) == 2)
      flag ? formed.template operator()<T, true>() : formed.template operator()<T, false>();
  });
}

}  // namespace

void enqueue(const ProductAffine& kernel, CudaStream stream) {
  const ChannelMatrix& matrix = kernel.pass.matrix;
  with_instance(matrix.dtype, kernel.depth2 > 0, kernel.pass.activation,
                [&]<class T, bool kPair, Form kForm>() {
                  launch(product_affine_kernel<T, kPair, kForm>, over_tiles(matrix), stream, kernel);
                });
}

void enqueue(const ProductSums& kernel, CudaStream stream) {
  const ChannelMatrix& matrix = kernel.pass.matrix;
  with_instance(matrix.dtype, kernel.pass.x != nullptr, kernel.pass.activation,
                [&]<class T, bool kWeighs, Form kForm>() {
                  launch(product_sums_kernel<T, kWeighs, kForm>, over_tiles(matrix), stream, kernel,
                         matrix.row_groups());
                });
}

void enqueue(const ProductImageSums& kernel, CudaStream stream) {
  const ImageMatrices& matrices = kernel.pass.matrices;
  const dim3 grid(over_tiles(matrices.each).grid.x, matrices.parts(), matrices.images);
  with_type(matrices.each.dtype, [&]<class T>() {
    if constexpr (sizeof(T) == 2)
      launch(product_image_sums_kernel<T>, {grid, dim3(kTileThreads)}, stream, kernel);
  });
}

}  // namespace kiln::kernels
