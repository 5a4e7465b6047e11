// Explicit vectors, for the loops that must hold their sums in registers. The others use parallel.h.
#pragma once

#include <cstring>
#include <type_traits>

#include "cpu/parallel.h"

namespace kiln::cpu {

/// Floats in the widest vector that oneDNN may use (ONEDNN_MAX_CPU_ISA limits it), or 0 below AVX2.
int vector_lanes();

/// Whether oneDNN may use AMX, whose matrix units multiply bf16 faster than any vectors.
bool has_matrix_units();

inline constexpr int kLineFloats = 16;

using Baseline [[gnu::vector_size(16)]] = float;
using Avx2 [[gnu::vector_size(32)]] = float;
using Avx512 [[gnu::vector_size(64)]] = float;

template <class Vector>
inline constexpr int kLanes = sizeof(Vector) / sizeof(float);

template <class Vector>
Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

template <class Vector>
struct Lanes;

template <>
struct Lanes<Avx2> {
  using Words [[gnu::vector_size(32)]] = uint32_t;
  using Halves [[gnu::vector_size(16)]] = uint16_t;
};

template <>
struct Lanes<Avx512> {
  using Words [[gnu::vector_size(64)]] = uint32_t;
  using Halves [[gnu::vector_size(32)]] = uint16_t;
};

/// A vector's worth of bf16, each in the low half of a word.
template <class Vector>
auto load_halves(const uint16_t* from) {
  return __builtin_convertvector(load<typename Lanes<Vector>::Halves>(from), typename Lanes<Vector>::Words);
}

/// Reads a tensor of fp32 (float) or bf16 (uint16_t).
template <class Vector, class T>
Vector load_values(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return load<Vector>(from);
  } else {
    return reinterpret_cast<Vector>(load_halves<Vector>(from) << 16);
  }
}

/// Writes one, rounding as to_bf16() does.
template <class Vector, class T>
void store_values(T* to, Vector values) {
  if constexpr (std::is_same_v<T, float>) {
    store(to, values);
  } else {
    const auto bits = reinterpret_cast<typename Lanes<Vector>::Words>(values);
    const auto rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    store(to, __builtin_convertvector((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : rounded,
                                      typename Lanes<Vector>::Halves));
  }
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

/// The same for the widest vectors that the processor has, whatever oneDNN may use.
template <class Body>
void with_widest_vectors(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl"))
    return detail::with_avx512([&](int64_t) { body.template operator()<Avx512>(); }, 0);
  if (__builtin_cpu_supports("avx2"))
    return detail::with_avx2([&](int64_t) { body.template operator()<Avx2>(); }, 0);
#endif
  body.template operator()<Baseline>();
}

}  // namespace kiln::cpu
