// Ways to cut the rows of a matrix into pieces of work.
#pragma once

#include "cpu/parallel.h"

namespace kiln::cpu {

/// Calls body(offset, length) for each tile of one row.
template <class Body>
void along_row(int64_t row, int columns, const Body& body) {
  for (int first = 0; first < columns; first += kTile)
    body(row * columns + first, std::min(kTile, columns - first));
}

/// Calls body(row, begin, end) for runs of columns that cover the matrix, on all threads. The threads get
/// equal shares whether the rows are many and short, or few and long.
template <class Body>
void for_row_runs(int64_t rows, int64_t columns, const Body& body) {
  constexpr int64_t kShare = 8 * kTile;
  parallel_for(kernels::ceil_div(rows * columns, kShare), [&](int64_t share) {
    const int64_t end = std::min((share + 1) * kShare, rows * columns);
    int64_t begin = share * kShare % columns;
    for (int64_t row = share * kShare / columns; row * columns < end; ++row, begin = 0)
      body(row, begin, std::min(columns, end - row * columns));
  });
}

}  // namespace kiln::cpu
