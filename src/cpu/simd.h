// Explicit vectors, for the loops that must hold their sums in registers. The others use parallel.h.
#pragma once

#include <cstring>

#include "cpu/parallel.h"

namespace kiln::cpu {

/// Floats in the widest vector that oneDNN may use (ONEDNN_MAX_CPU_ISA limits it), or 0 below AVX2.
int vector_lanes();

inline constexpr int kLineFloats = 16;

using Avx2 [[gnu::vector_size(32)]] = float;
using Avx512 [[gnu::vector_size(64)]] = float;

template <class Vector>
inline constexpr int kLanes = sizeof(Vector) / sizeof(float);

template <class Vector>
Vector load(const float* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
void store(float* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

/// Calls body.operator()<Vector>(), compiled for vectors of vector_lanes(), which must not be 0.
template <class Body>
void with_vectors([[maybe_unused]] const Body& body) {
#ifdef __x86_64__
  if (vector_lanes() == kLanes<Avx512>) {
    detail::with_avx512([&](int64_t) { body.template operator()<Avx512>(); }, 0);
  } else {
    detail::with_avx2([&](int64_t) { body.template operator()<Avx2>(); }, 0);
  }
#endif
}

}  // namespace kiln::cpu
