// Max and average pooling over NHWC. The gradients gather: each input pixel visits the windows that cover
// it, so there are no atomics and nothing to clear first.
#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

struct Interval {
  int begin;
  int end;
};

/// How windows lie along the height or the width.
struct PoolAxis {
  int input;
  int output;
  int size;
  int stride;
  int padding;

  KILN_HOST_DEVICE int start(int window) const { return window * stride - padding; }

  /// The input positions in a window, without its padding.
  KILN_HOST_DEVICE Interval inputs_of(int window) const {
    const int begin = start(window);
    return {begin > 0 ? begin : 0, begin + size < input ? begin + size : input};
  }

  KILN_HOST_DEVICE Interval windows_over(int position) const {
    const int padded = position + padding;
    const int end = padded / stride + 1;
    return {padded < size ? 0 : (padded - size) / stride + 1, end < output ? end : output};
  }
};

struct Pixel {
  int64_t image;
  int row;
  int column;
};

struct PoolShape {
  DType dtype;
  int64_t batch;
  int channels;
  PoolAxis rows;
  PoolAxis columns;

  KILN_HOST_DEVICE int64_t input_pixels() const { return batch * rows.input * columns.input; }
  KILN_HOST_DEVICE int64_t output_pixels() const { return batch * rows.output * columns.output; }

  /// Calls visit(offset of the input pixel, its place in the window, 1 / the window's area).
  template <class Visit>
  KILN_HOST_DEVICE void for_inputs_of(Pixel window, Visit visit) const {
    const Interval ys = rows.inputs_of(window.row);
    const Interval xs = columns.inputs_of(window.column);
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        visit(((window.image * rows.input + y) * columns.input + x) * channels,
              place(window.row, window.column, y, x), share(window.row, window.column));
      }
    }
  }

  /// Calls visit(offset of the output pixel, the input's place in that window, 1 / the window's area).
  template <class Visit>
  KILN_HOST_DEVICE void for_windows_over(Pixel input, Visit visit) const {
    const Interval ys = rows.windows_over(input.row);
    const Interval xs = columns.windows_over(input.column);
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        visit(((input.image * rows.output + y) * columns.output + x) * channels,
              place(y, x, input.row, input.column), share(y, x));
      }
    }
  }

 private:
  KILN_HOST_DEVICE int place(int window_y, int window_x, int y, int x) const {
    return (y - rows.start(window_y)) * columns.size + x - columns.start(window_x);
  }

  KILN_HOST_DEVICE float share(int window_y, int window_x) const {
    const Interval ys = rows.inputs_of(window_y);
    const Interval xs = columns.inputs_of(window_x);
    return 1.0F / static_cast<float>((ys.end - ys.begin) * (xs.end - xs.begin));
  }
};

/// The first maximum of a window wins, as in PyTorch, and a NaN beats everything.
KILN_HOST_DEVICE inline bool beats(float value, float best) { return value > best || __builtin_isnan(value); }

/// `winners`, if given, gets each maximum's place in its window, so a window has at most 256 places.
struct MaxPool {
  static constexpr const char* kName = "max_pool";
  PoolShape shape;
  const void* x;
  void* y;
  uint8_t* winners;
};

struct AveragePool {
  static constexpr const char* kName = "average_pool";
  PoolShape shape;
  float factor = 1;  ///< Multiplies the mean.
  const void* x;
  void* y;
};

/// The gradient of MaxPool if `winners` is given, and otherwise of AveragePool.
struct PoolGradient {
  static constexpr const char* kName = "pool_gradient";
  PoolShape shape;
  const void* dy;
  const uint8_t* winners;
  void* dx;
};

void run(const MaxPool& kernel);
void run(const AveragePool& kernel);
void run(const PoolGradient& kernel);

void enqueue(const MaxPool& kernel, CudaStream stream);
void enqueue(const AveragePool& kernel, CudaStream stream);
void enqueue(const PoolGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
