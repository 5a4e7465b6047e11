// mma.sync.aligned.m16n8k16.row.col.f32, for f16 and bf16. Each element's place is the one in the PTX
// manual's "Matrix Fragments for mma.m16n8k16 with floating point type".
#pragma once

#include <cmath>
#include <cstring>

#include "emulator/thread.h"

namespace kiln::emulator {

inline float cut_to_float(double value) {
  const auto nearest = static_cast<float>(value);
  return std::abs(nearest) > std::abs(value) && std::isfinite(nearest) ? std::nextafter(nearest, 0.0F)
                                                                       : nearest;
}

template <class T>
void mma_m16n8k16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2], Site site = Site::caller()) {
  // Warps take turns only at block barriers, so they can share these.
  static float left[16][16];
  static float right[8][16];  // By column.
  // As a shuffle does, it faults unless all 32 lanes take part.
  const auto meet = [site] { shuffle(~0U, 0, 0, site); };
  const int group = here.lane >> 2;
  const int in_group = here.lane % 4;

  T of_a[8];
  T of_b[4];
  std::memcpy(static_cast<void*>(of_a), a, sizeof of_a);
  std::memcpy(static_cast<void*>(of_b), b, sizeof of_b);
  for (int i = 0; i < 8; ++i) {
    const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
    left[row][in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = static_cast<float>(of_a[i]);
  }
  for (int i = 0; i < 4; ++i)
    right[group][in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)] = static_cast<float>(of_b[i]);
  meet();

  for (int i = 0; i < 4; ++i) {
    double sum = c[i];
    for (int k = 0; k < 16; ++k)
      sum += double{left[i < 2 ? group : group + 8][k]} * right[in_group * 2 + (i & 1)][k];
    // The manual leaves the rounding open. Cards cut toward zero, which is the worst for a long sum.
    c[i] = cut_to_float(sum);
  }
  meet();
}

}  // namespace kiln::emulator
