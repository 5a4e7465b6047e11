// The matrix product inside kiln's own convolutions. It runs on the calling thread, on operands that the
// caller has blocked for the cache, and so costs nothing to set up.
#pragma once

#include "cpu/simd.h"

namespace kiln::cpu {

/// Rows are multiplied this many at a time. With 4 vectors each on AVX-512 and 2 on AVX2, their sums take
/// three quarters of the registers.
inline constexpr int kBlockRows = 6;

/// The depth that keeps a panel of b in the L1 cache.
inline constexpr int64_t kDepthBlock = 128;

/// A row stride of whole cache lines. An odd number of them spreads a column over all the cache's sets.
constexpr int64_t padded_stride(int64_t columns) {
  const int64_t lines = kernels::ceil_div(columns, kLineFloats);
  return (lines > 4 ? lines | 1 : lines) * kLineFloats;
}

/// Memory that is read next: `rows` runs of `bytes`, `stride` apart.
struct Upcoming {
  const void* data = nullptr;
  int64_t bytes = 0;
  int64_t rows = 1;
  int64_t stride = 0;
};

/// c[rows, columns] = a[rows, depth] * b[depth, columns], row-major. The rows of b and c are read and
/// written up to a whole number of vectors.
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const float* a;
  int64_t a_stride;
  bool a_transposed = false;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool bf16_pairs =
      false;  ///< Whether each float of a, which must be transposed, and of b is two bf16 terms.
  bool accumulate = false;  ///< Whether to add to c.
  Upcoming upcoming[2];     ///< Fetched into the L2 cache behind the arithmetic.
};

void multiply(const Product& product);

}  // namespace kiln::cpu
