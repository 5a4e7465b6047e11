// Threads and vectors for the CPU's loops. A loop body is plain C++; it is compiled here once for each
// vector width, and the widest that the processor has is picked at run time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common.h"

namespace kiln::cpu {

namespace detail {

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma"), gnu::flatten]] void with_avx512(const Body& body,
                                                                                         int64_t item) {
  body(item);
}

template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(const Body& body, int64_t item) {
  body(item);
}
#endif

}  // namespace detail

template <class Body>
void vectorized(const Body& body, int64_t item = 0) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl")) return detail::with_avx512(body, item);
  if (__builtin_cpu_supports("avx2")) return detail::with_avx2(body, item);
#endif
  body(item);
}

/// Calls body(0) .. body(count - 1) on OpenMP's threads, which oneDNN uses too.
template <class Body>
void parallel_for(int64_t count, const Body& body) {
#pragma omp parallel for schedule(static) if (count > 1)
  for (int64_t item = 0; item < count; ++item) vectorized(body, item);
}

/// How many floats a loop works on at a time; a few such arrays fit in the L1 cache.
inline constexpr int kTile = 2048;

/// Calls body(offset, length) for each tile of a flat array.
template <class Body>
void for_tiles(int64_t count, const Body& body) {
  parallel_for(kernels::ceil_div(count, kTile), [&](int64_t tile) {
    body(tile * kTile, static_cast<int>(std::min<int64_t>(kTile, count - tile * kTile)));
  });
}

}  // namespace kiln::cpu
