// For kernels that give each row of a matrix to a warp, whose sums then need shuffles and no barrier.
#pragma once

#include "kernels/last_block.cuh"
#include "kernels/vector.cuh"

namespace kiln::kernels {

inline LaunchShape warp_per_row(int64_t rows) { return thread_per_item(rows * kWarpSize); }

/// Calls visit(offset) for this lane's part of its warp's row; a spare warp has none.
template <class Visit>
__device__ void for_own_columns(int64_t rows, int columns, Visit visit) {
  const int64_t row = item_index() / kWarpSize;
  if (row >= rows) return;
  for (int c = static_cast<int>(threadIdx.x) % kWarpSize; c < columns; c += kWarpSize)
    visit(row * columns + c);
}

}  // namespace kiln::kernels
