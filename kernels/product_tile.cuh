// The matrix product under products.cu. A block of six warps makes a tile of 192 rows by 64 channels, with
// 32 rows to a warp. It is computed transposed: the filter is mma's a, and the rows are its b.
//
// A product's sum may run over its depths in any order, and its channels may stand in any order. So a lane's
// fragments (mma.cuh) are given 8 adjacent depths, and its results 8 adjacent channels. Rows then go straight
// between global memory and registers, 16 bytes at a time, and only the filter is staged.
#pragma once

#include "kernels/channelwise.h"
#include "kernels/last_block.cuh"
#include "kernels/mma.cuh"

namespace kiln::kernels {

/// Two blocks of this size leave a thread 168 registers. With 128, the sums and the loads in flight spill.
inline constexpr int kTileThreads = 192;
inline constexpr int kTileWarps = kTileThreads / kWarpSize;

template <class T>
class ProductTile {
 public:
  static constexpr int kRows = kTileThreads;
  static constexpr int kColumns = 64;
  /// A lane has one vector of channels, in each of its rows.
  static constexpr int kWidth = 8;
  static constexpr int kLaneRows = 8;
  /// As much of a filter as is staged at a time.
  static constexpr int kStagedDepth = 256;

  __device__ ProductTile(const ChannelMatrix& matrix, int tile)
      : rows_(static_cast<int>(matrix.rows)),
        channels_(matrix.channels),
        first_row_(tile * kRows + warp() * kWarpSize) {}

  static __device__ int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
  /// The four lanes of a group have the same channels.
  static __device__ int group() { return static_cast<int>(threadIdx.x % kWarpSize / 4); }
  static __device__ int in_group() { return static_cast<int>(threadIdx.x % 4); }

  /// Whether this lane's row i exists. A matrix need not be whole tiles.
  __device__ bool has(int i) const { return any_row(i) < rows_ && any_channel() < channels_; }
  /// Past the matrix's edges these name a place inside it, so that loads need no branch.
  __device__ int row(int i) const { return min(any_row(i), rows_ - 1); }
  __device__ int channel() const { return min(any_channel(), channels_ - kWidth); }
  __device__ unsigned offset(int i) const { return row(i) * channels_ + channel(); }

  __device__ float& at(int i, int c) { return sums_[c / 2][i / 2][c % 2 * 2 + i % 2]; }

  /// Returns row 0, and moves the others up. Registers cannot be chosen by a loop's counter.
  __device__ Pack<float, kWidth> pop_row() {
    const auto first = lanes<kWidth>([&](int c) { return at(0, c); });
#pragma unroll
    for (int i = 0; i < (kLaneRows - 1) * kWidth; ++i)
      at(i / kWidth, i % kWidth) = at(i / kWidth + 1, i % kWidth);
    return first;
  }

  /// Replaces each sum with f(sum, its place in the vector).
  template <class Function>
  __device__ void apply(Function f) {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
#pragma unroll
      for (int c = 0; c < kWidth; ++c) at(i, c) = f(at(i, c), c);
    }
  }

  /// Adds left * filter', where the filter is [channels, depth], or the other way round if `kTransposed`.
  /// The whole block calls it. If `is_staged`, the last call had the same filter, and all of it fitted.
  template <bool kTransposed>
  __device__ void add_product(const void* left, const void* filter, int depth, bool is_staged) {
    for (int begin = 0; begin < depth; begin += kStagedDepth) {
      const int end = min(begin + kStagedDepth, depth);
      if (!is_staged) {
        __syncthreads();  // Slower warps may still be reading what was staged before.
        stage<kTransposed>(filter, depth, begin, end);
        __syncthreads();  // Each warp reads what all have staged.
      }
      if (first_row_ < rows_) multiply(left, depth, begin, end);
    }
  }

 private:
  using Words = Pack<ElementPair, 4>;
  static constexpr int kStep = 4 * kWidth;  // The depths that a group loads together: two of mma's.
  static constexpr int kStepsAtOnce = 2;    // Make a whole 128-byte line of a row.
  static constexpr int kChannelPairs = kWidth / 2;
  static constexpr int kStepFragments = 2 * kChannelPairs;
  static constexpr int kRowPairs = kLaneRows / 2;

  static __device__ int any_channel() { return static_cast<int>(blockIdx.x) * kColumns + group() * kWidth; }
  __device__ int any_row(int i) const { return first_row_ + i / 2 * 8 + in_group() * 2 + i % 2; }

  // Fragments by step, pair of channels, half of the step and lane, so a warp reads no bank twice.
  static __device__ Words* staged() {
    __shared__ Words words[kStagedDepth / kStep * kStepFragments * kWarpSize];
    return words;
  }

  // A lane's part of a fragment is two channels at four depths. Beyond the filter's edges it is zeros.
  template <bool kTransposed>
  __device__ void stage(const void* filter, int depth, int begin, int end) const {
    const int steps = static_cast<int>(ceil_div(end - begin, kStep * kStepsAtOnce)) * kStepsAtOnce;
#pragma unroll 4
    for (int fragment = warp(); fragment < steps * kStepFragments; fragment += kTileWarps) {
      const int c = any_channel() + fragment % kStepFragments / 2 * 2;
      const int k = begin + fragment / kStepFragments * kStep + in_group() * kWidth + fragment % 2 * 4;
      Words words = {};
      if (c < channels_ && k < end)
        words = kTransposed ? fragment_across(filter, c, k) : fragment_along(filter, c * depth + k, depth);
      staged()[fragment * kWarpSize + threadIdx.x % kWarpSize] = words;
    }
  }

  static __device__ Words fragment_along(const void* filter, int first, int depth) {
    const auto even = load<ElementPair, 2>(filter, first / 2);
    const auto odd = load<ElementPair, 2>(filter, (first + depth) / 2);
    return {{even.items[0], odd.items[0], even.items[1], odd.items[1]}};
  }

  __device__ Words fragment_across(const void* filter, int c, int k) const {
    Words words;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const ElementPair first = load<ElementPair, 1>(filter, ((k + i) * channels_ + c) / 2).items[0];
      const ElementPair second = load<ElementPair, 1>(filter, ((k + i + 1) * channels_ + c) / 2).items[0];
      words.items[i] = (first & 0xFFFFU) | second << 16;
      words.items[i + 1] = first >> 16 | (second & 0xFFFF0000U);
    }
    return words;
  }

  __device__ void multiply(const void* left, int depth, int begin, int end) {
    const Words* filter = staged() + threadIdx.x % kWarpSize;
#pragma unroll 1
    for (int first = begin; first < end; first += kStepsAtOnce * kStep) {
      Words rows[kStepsAtOnce][kRowPairs] = {};
#pragma unroll
      for (int step = 0; step < kStepsAtOnce; ++step) {
        const int k = first + step * kStep + in_group() * kWidth;
#pragma unroll
        for (int j = 0; j < kRowPairs; ++j) {
          const unsigned at = min(first_row_ + 8 * j + group(), rows_ - 1) * depth + k;
          if (k < end) rows[step][j] = load<ElementPair, 4>(left, at / 2);
        }
      }
#pragma unroll
      for (const auto& step_rows : rows) {
#pragma unroll
        for (int fragment = 0; fragment < kStepFragments; ++fragment, filter += kWarpSize) {
          const Words channels = *filter;
#pragma unroll
          for (int j = 0; j < kRowPairs; ++j) {
            const ElementPair* half = step_rows[j].items + fragment % 2 * 2;
            mma<T>(sums_[fragment / 2][j], channels.items, {half[0], half[1]});
          }
        }
      }
    }
  }

  int rows_;
  int channels_;
  int first_row_;  // Of the warp.
  float sums_[kChannelPairs][kRowPairs][4] = {};
};

}  // namespace kiln::kernels
