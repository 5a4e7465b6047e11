// Kernels that move elements to other places. Byte counts are per element of y, for 16-bit storage.
#pragma once

#include "kernels/activation.h"

namespace kiln::kernels {

/// Swaps the last two axes.
///
/// Computes  y[m, column, row] = x[m, row, column] for each m of `matrices`.
/// Bytes     2 read + 2 written.
/// Launch    A block of 256 threads for each 32 x 32 tile, which turns in shared memory so that loads and
///           stores both coalesce.
/// Requires  y may not alias x.
struct Transpose {
  static constexpr const char* kName = "transpose";
  DType dtype;
  int64_t matrices;
  int64_t rows;
  int64_t columns;
  const void* x;
  void* y;
};

/// Nearest-neighbour upsampling, with the add and the activation that follow it where resolutions merge.
///
/// Computes  y = f(z), for z[n, row, column] = x[n, row / factor, column / factor] + residual[n, row,
/// column].
///           For backward, the `derivatives` f'(z).
/// Bytes     2 + 2 / factor^2 read + 2 written, where separate kernels move 8 more. Derivatives add 2.
/// Launch    256 threads a block, a thread for each vector of y. The repeated reads of x meet in the cache.
/// Requires  `factor` divides the height and the width. `residual` may be left out, and y may alias it.
///           No `derivatives` for a rectifier, whose signs are those of y.
struct Upsample {
  static constexpr const char* kName = "upsample";
  DType dtype;
  int64_t batch;
  int height;  ///< Of y.
  int width;
  int channels;
  int factor;
  Activation activation;
  const void* x;
  const void* residual;
  void* y;
  void* derivatives;

  KILN_HOST_DEVICE int64_t in_x(int64_t image, int row, int column) const {
    return ((image * (height / factor) + row / factor) * (width / factor) + column / factor) * channels;
  }
};

void enqueue(const Transpose& kernel, CudaStream stream);
void enqueue(const Upsample& kernel, CudaStream stream);

}  // namespace kiln::kernels
