// Winograd's F(4, 3) (Lavin and Gray, 2016), by Toom-Cook interpolation at 0, +-a, +-b and infinity:
//
//   four outputs = from_products(from_filter(three taps) * from_input(six inputs))
//
// Each is linear. The filter's gradient takes the transposes, to_products and to_filter.
#pragma once

#include <array>

namespace kiln::cpu::toom_cook {

// Nearly reciprocal points round several times less than the usual 1 and 2. Both are exact in binary.
inline constexpr float kA = 0.625F, kB = 1.5F;
inline constexpr float kA2 = kA * kA, kB2 = kB * kB, kA3 = kA2 * kA, kB3 = kB2 * kB;
// One over the product of a point's distances to the others.
inline constexpr float kScale0 = 1 / (kA2 * kB2);
inline constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
inline constexpr float kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

template <class T, size_t kSize>
using Line = std::array<T, kSize>;

inline constexpr auto from_input = []<class T>(const Line<T, 6>& d) -> Line<T, 6> {
  const T even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
  const T even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
  return {kA2 * kB2 * d[0] - (kA2 + kB2) * d[2] + d[4],
          even_a + kA * odd_a,
          even_a - kA * odd_a,
          even_b + kB * odd_b,
          even_b - kB * odd_b,
          kA2 * kB2 * d[1] - (kA2 + kB2) * d[3] + d[5]};
};

inline constexpr auto from_filter = []<class T>(const Line<T, 3>& g) -> Line<T, 6> {
  const T even_a = kScaleA * (g[0] + kA2 * g[2]), odd_a = kScaleA * kA * g[1];
  const T even_b = kScaleB * (g[0] + kB2 * g[2]), odd_b = kScaleB * kB * g[1];
  return {kScale0 * g[0], even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, g[2]};
};

inline constexpr auto to_filter = []<class T>(const Line<T, 6>& u) -> Line<T, 3> {
  const T sum_a = kScaleA * (u[1] + u[2]), sum_b = kScaleB * (u[3] + u[4]);
  return {kScale0 * u[0] + sum_a + sum_b, kScaleA * kA * (u[1] - u[2]) + kScaleB * kB * (u[3] - u[4]),
          kA2 * sum_a + kB2 * sum_b + u[5]};
};

inline constexpr auto from_products = []<class T>(const Line<T, 6>& m) -> Line<T, 4> {
  const T sum_a = m[1] + m[2], difference_a = m[1] - m[2];
  const T sum_b = m[3] + m[4], difference_b = m[3] - m[4];
  return {m[0] + sum_a + sum_b, kA * difference_a + kB * difference_b, kA2 * sum_a + kB2 * sum_b,
          kA3 * difference_a + kB3 * difference_b + m[5]};
};

inline constexpr auto to_products = []<class T>(const Line<T, 4>& y) -> Line<T, 6> {
  const T even_a = y[0] + kA2 * y[2], odd_a = kA * y[1] + kA3 * y[3];
  const T even_b = y[0] + kB2 * y[2], odd_b = kB * y[1] + kB3 * y[3];
  return {y[0], even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, y[3]};
};

/// Applies a transform along both axes of a square. read(place) and write(place, value) count row by row.
template <int kSide, class Transform, class Read, class Write>
void transform_square(const Transform& transform, const Read& read, const Write& write) {
  using Input = Line<decltype(read(0)), kSide>;
  using Output = decltype(transform(Input{}));
  constexpr int kOutputSide = std::tuple_size_v<Output>;
  Output rows[kSide];
  Input line;
#pragma GCC unroll 6
  for (int row = 0; row < kSide; ++row) {
#pragma GCC unroll 6
    for (int column = 0; column < kSide; ++column) line[column] = read(row * kSide + column);
    rows[row] = transform(line);
  }
#pragma GCC unroll 6
  for (int column = 0; column < kOutputSide; ++column) {
#pragma GCC unroll 6
    for (int row = 0; row < kSide; ++row) line[row] = rows[row][column];
    const Output result = transform(line);
#pragma GCC unroll 6
    for (int row = 0; row < kOutputSide; ++row) write(row * kOutputSide + column, result[row]);
  }
}

}  // namespace kiln::cpu::toom_cook
