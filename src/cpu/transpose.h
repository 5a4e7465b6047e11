#pragma once

#include "cpu/parallel.h"

namespace kiln::cpu {

/// y[m, column, row] = x[m, row, column]. Squares pass through the stack, so that both sides are read and
/// written in whole cache lines at any stride.
template <class T>
void transpose(const T* x, T* y, int64_t matrices, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = 16;
  const int64_t bands = kernels::ceil_div(columns, kSide);
  parallel_for(matrices * bands, [&](int64_t item) {
    const int64_t start = item / bands * rows * columns;
    const int64_t left = item % bands * kSide;
    const auto move_square = [&](int64_t top, int64_t height, int64_t width) {
      T square[kSide][kSide];
      for (int64_t r = 0; r < height; ++r) {
        for (int64_t c = 0; c < width; ++c) square[r][c] = x[start + (top + r) * columns + left + c];
      }
      for (int64_t c = 0; c < width; ++c) {
        for (int64_t r = 0; r < height; ++r) y[start + (left + c) * rows + top + r] = square[r][c];
      }
    };
    for (int64_t top = 0; top < rows; top += kSide) {
      // Constant sizes let the compiler use shuffles.
      if (top + kSide <= rows && left + kSide <= columns) {
        move_square(top, kSide, kSide);
      } else {
        move_square(top, std::min(kSide, rows - top), std::min(kSide, columns - left));
      }
    }
  });
}

}  // namespace kiln::cpu
