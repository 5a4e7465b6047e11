#include "kernels/last_block.cuh"
#include "kernels/orthonormal.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

constexpr int kOrthonormalThreads = OrthonormalRows::kMaxRows * kWarpSize;

// orthonormal_rows: makes up to 32 rows orthonormal, first to last.
//
// Computes  For each row in turn: scales it to length 1, and takes from each later row its part along it.
// Bytes     4 read + 4 written an element. In between, a row is read from the cache twice for each row before
//           it.
// Launch    A block a matrix, and a warp a row, so that a dot product needs shuffles only. A lane writes only
//           its own columns of its own row.
// Barriers  One for each row, between its warp finishing it and the later rows' warps reading it.
__global__ void __launch_bounds__(kOrthonormalThreads) orthonormal_rows_kernel(OrthonormalRows k) {
  const int own = static_cast<int>(threadIdx.x) / kWarpSize;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int64_t matrix = static_cast<int64_t>(blockIdx.x) * k.rows * k.columns;
  const auto row_at = [&](int row) { return k.y + matrix + static_cast<int64_t>(row) * k.columns; };
  float* const row = row_at(own);
  const auto dot = [&](const float* other) {
    float sum = 0;
    for (int c = lane; c < k.columns; c += kWarpSize) sum += row[c] * other[c];
    return warp_sum(sum);
  };
  for (int c = lane; c < k.columns; c += kWarpSize) row[c] = k.x[row - k.y + c];
  for (int done = 0; done < k.rows; ++done) {
    if (own == done) {
      const float scale = OrthonormalRows::inverse_length(dot(row));
      for (int c = lane; c < k.columns; c += kWarpSize) row[c] *= scale;
    }
    __syncthreads();
    if (own <= done) continue;
    const float* unit = row_at(done);
    const float along = dot(unit);
    for (int c = lane; c < k.columns; c += kWarpSize) row[c] -= along * unit[c];
  }
}

}  // namespace

void enqueue(const OrthonormalRows& kernel, CudaStream stream) {
  const LaunchShape shape{dim3(static_cast<unsigned>(kernel.matrices)), dim3(kernel.rows * kWarpSize)};
  launch(orthonormal_rows_kernel, shape, stream, kernel);
}

}  // namespace kiln::kernels
