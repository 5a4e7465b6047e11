// What the two kernels of depthwise.cu keep in shared memory, and how they walk a tensor.
//
// A block has 16 x 8 threads: a channel of its slice, by a row of its tile. Grid x runs along the slices, so
// that the blocks which share cache lines run together. Grid y takes an image's parts, and z the groups.
#pragma once

#include "kernels/activation.cuh"
#include "kernels/depthwise.h"
#include "kernels/last_block.cuh"

namespace kiln::kernels::depthwise {

inline constexpr int kSlice = DepthwiseShape::kSlice;
inline constexpr int kRows = 8;
inline constexpr int kThreads = kSlice * kRows;
/// A thread makes so many adjacent pixels at a time, which share most of what it reads.
inline constexpr int kStrip = 8;

__device__ inline int thread_index() { return static_cast<int>(threadIdx.y * kSlice + threadIdx.x); }
__device__ inline int own_row() { return static_cast<int>(threadIdx.y); }
__device__ inline int own_channel() { return static_cast<int>(blockIdx.x * kSlice + threadIdx.x); }
__device__ inline int own_group() { return static_cast<int>(blockIdx.z * gridDim.y + blockIdx.y); }

/// An image's tiles, row by row.
struct Tiling {
  Divisor across;
  unsigned count;

  static Tiling of(int height, int width, int tile_height, int tile_width) {
    const auto across = static_cast<unsigned>(ceil_div(width, tile_width));
    return {across, across * static_cast<unsigned>(ceil_div(height, tile_height))};
  }

  /// Calls visit(image, row of tiles, column of tiles) for this block's.
  template <class Visit>
  __device__ void for_own(int batch, Visit visit) const {
#pragma unroll 1
    for (unsigned image = blockIdx.z; image < static_cast<unsigned>(batch); image += gridDim.z) {
#pragma unroll 1
      for (unsigned tile = blockIdx.y; tile < count; tile += gridDim.y)
        visit(static_cast<int>(image), static_cast<int>(tile / across), static_cast<int>(tile % across));
    }
  }
};

/// Where a tile lies in a tensor. It may hang over any edge.
struct Window {
  int height, width, channels;
  int image, top, left;

  __device__ bool has(int row, int column) const {
    return top + row >= 0 && top + row < height && left + column >= 0 && left + column < width;
  }
  /// Only of a pixel that it has.
  __device__ unsigned offset(int row, int column) const {
    return (static_cast<unsigned>(image * height + top + row) * width + left + column) * channels;
  }
};

/// One slice of some pixels, in fp32. A warp reads two rows, `kRowStep` apart, and those share no bank.
template <int kHeight, int kWidth, int kRowStep>
class Tile {
 public:
  /// This thread's channel of a pixel. The next pixel is kSlice further on.
  __device__ const float* at(int row, int column) const {
    return values_ + row * kPitch + column * kSlice + threadIdx.x;
  }

  /// All of a thread's loads are in flight together. What is outside the tensor becomes zeros.
  __device__ void fill(DType dtype, const void* tensor, const Window& window) {
    with_storage(dtype, [&](auto type) {
      using T = decltype(type);
      Pack<T, kVector> fetched[kTurns];
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        const Share share = share_of(turn);
        fetched[turn] = load_if<T, kVector>(share.is_in(window), tensor,
                                            window.offset(share.row, share.column) + first_channel());
      }
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (const Share share = share_of(turn); share.row < kHeight)
          store_each<float, kVector>(values_, share.place(), [&](int i) { return fetched[turn][i]; });
      }
    });
  }

  /// Takes what this thread has filled in to f(x * scale + shift). The padding stays zero.
  __device__ void activate(Activation f, const float* scales, const float* shifts, const Window& window) {
    if (first_channel() >= window.channels) return;
    const auto scale = load_or<float, kVector>(scales, first_channel(), 1);
    const auto shift = load<float, kVector>(shifts, first_channel());
#pragma unroll 1
    for (int turn = 0; turn < kTurns; ++turn) {
      const Share share = share_of(turn);
      if (!share.is_in(window)) continue;
      const auto x = load<float, kVector>(values_, share.place());
      store(values_, share.place(),
            activated(f, lanes<kVector>([&](int i) { return scale_shift(x[i], scale[i], shift[i]); })));
    }
  }

 private:
  static constexpr int kVector = kSlice / 2;  // Two threads fill a pixel.
  static constexpr int kTurns = (2 * kHeight * kWidth + kThreads - 1) / kThreads;
  static constexpr int kPitch = (kWidth + 1) / 2 * kWarpSize + kSlice / kRowStep;

  static __device__ int half() { return static_cast<int>(threadIdx.x % 2) * kVector; }
  static __device__ int first_channel() { return static_cast<int>(blockIdx.x) * kSlice + half(); }

  struct Share {
    int row, column;

    __device__ int place() const { return row * kPitch + column * kSlice + half(); }
    __device__ bool is_in(const Window& window) const {
      return row < kHeight && first_channel() < window.channels && window.has(row, column);
    }
  };

  static __device__ Share share_of(int turn) {
    const unsigned pixel = static_cast<unsigned>(turn * kThreads + thread_index()) / 2;
    return {static_cast<int>(pixel / kWidth), static_cast<int>(pixel % kWidth)};
  }

  alignas(16) float values_[kHeight * kPitch];
};

/// The slice's filters, tap by tap.
template <int kSize>
class Filters {
 public:
  /// A barrier must follow.
  __device__ void fill(const DepthwiseShape& shape, const void* filter) {
    const int channel = own_channel();
    for (int tap = own_row(); tap < kTaps; tap += kRows)
      values_[tap][threadIdx.x] =
          channel < shape.channels ? load_as(shape.dtype, filter, channel * kTaps + tap) : 0;
  }

  __device__ float operator[](int tap) const { return values_[tap][threadIdx.x]; }

  static constexpr int kTaps = kSize * kSize;

 private:
  float values_[kTaps][kSlice];
};

/// Adds each of a thread's values up over the block's rows, in a fixed order, and has one thread of the
/// channel call put(index, total). Every thread must call it, for it has a barrier.
template <int kCount, class Put>
__device__ void sum_over_rows(const float (&values)[kCount], Put put) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ float staged[kCount][kWarps][kSlice];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float pair = values[i] + __shfl_xor_sync(kAllLanes, values[i], kSlice);
    if (own_row() % 2 == 0) staged[i][own_row() / 2][threadIdx.x] = pair;
  }
  __syncthreads();  // One thread adds up what the warps have staged.
  for (int i = own_row(); i < kCount; i += kRows) {
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) total += staged[i][warp][threadIdx.x];
    put(i, total);
  }
}

inline LaunchShape over_slices(const DepthwiseShape& shape) {
  return {dim3(shape.slices(), shape.parts, shape.image_groups), dim3(kSlice, kRows)};
}

}  // namespace kiln::kernels::depthwise
