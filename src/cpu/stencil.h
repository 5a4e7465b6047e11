// The arithmetic of a depthwise convolution, a row of a slice at a time.
#pragma once

#include "cpu/simd.h"
#include "cpu/slice.h"

namespace kiln::cpu {

/// Each tap joins a pixel of x to one of y. A chunk of pixels on one side keeps its sums in registers, beside
/// a row of the filter, while the pixels on the other side pass through one more. `rows` has that side's row
/// for each row of the filter, or null where there is none.
template <class Vector, int kSize, int kStride>
struct Stencil {
  /// Pixels of y in a chunk. Seven divides the usual sizes, and with a 7x7 filter fills 15 registers.
  static constexpr int kOutputs = 7;
  /// Pixels of x in a chunk, which begins at a multiple of the stride.
  static constexpr int kInputs = kStride == 1 ? 7 : 8;
  /// The pixels of y before a chunk's own that it also reaches.
  static constexpr int kOverlap = (kSize - 1) / kStride;

  /// The chunk of y that begins at `first`.
  static void forward(const Pixel* const* rows, const Pixel* filter, int first, int lane, Pixel* y) {
    Vector sums[kOutputs] = {};
    for (int i = 0; i < kSize; ++i) {
      if (rows[i] == nullptr) continue;
      const Taps taps(filter + i * kSize, lane);
      const Pixel* x = rows[i] + first * kStride;
      unrolled<(kOutputs - 1) * kStride + kSize>([&](int column) {
        const Vector value = held(x[column], lane);
        unrolled<kSize>([&](int j) {
          const int steps = column - j;
          if (steps >= 0 && steps % kStride == 0 && steps / kStride < kOutputs)
            sums[steps / kStride] += value * taps.values[j];
        });
      });
    }
    unrolled<kOutputs>([&](int p) { store(y[first + p].lanes + lane, sums[p]); });
  }

  /// The chunk of x's gradient that begins at `first`.
  static void data_gradient(const Pixel* const* rows, const Pixel* filter, int first, int lane, Pixel* dx) {
    Vector sums[kInputs] = {};
    for (int i = 0; i < kSize; ++i) {
      if (rows[i] == nullptr) continue;
      const Taps taps(filter + i * kSize, lane);
      for_joins(rows[i] + first / kStride, lane,
                [&](int p, int j, Vector dy) { sums[p] += dy * taps.values[j]; });
    }
    unrolled<kInputs>([&](int p) { store(dx[first + p].lanes + lane, sums[p]); });
  }

  /// Adds that chunk's terms to the filter's gradient.
  static void filter_gradient(const Pixel* const* rows, const Pixel* x, int first, int lane,
                              Pixel* d_filter) {
    Vector inputs[kInputs];
    unrolled<kInputs>([&](int p) { inputs[p] = held(x[first + p], lane); });
    for (int i = 0; i < kSize; ++i) {
      if (rows[i] == nullptr) continue;
      Taps sums(d_filter + i * kSize, lane);
      for_joins(rows[i] + first / kStride, lane,
                [&](int p, int j, Vector dy) { sums.values[j] += dy * inputs[p]; });
      unrolled<kSize>([&](int j) { store(d_filter[i * kSize + j].lanes + lane, sums.values[j]); });
    }
  }

 private:
  template <int kCount, class Body>
  static void unrolled(const Body& body) {
#pragma GCC unroll 20
    for (int i = 0; i < kCount; ++i) body(i);
  }

  static Vector held(const Pixel& pixel, int lane) { return load<Vector>(pixel.lanes + lane); }

  struct Taps {
    Taps(const Pixel* row, int lane) {
      unrolled<kSize>([&](int j) { values[j] = held(row[j], lane); });
    }
    Vector values[kSize];
  };

  // Calls join(pixel of the chunk of x, tap, the gradient of the pixel of y).
  template <class Join>
  static void for_joins(const Pixel* dy, int lane, const Join& join) {
    unrolled<kInputs / kStride + kOverlap>([&](int column) {
      const Vector value = held(dy[column], lane);
      unrolled<kSize>([&](int j) {
        const int p = (column - kOverlap) * kStride + j;
        if (p >= 0 && p < kInputs) join(p, j, value);
      });
    });
  }
};

}  // namespace kiln::cpu
