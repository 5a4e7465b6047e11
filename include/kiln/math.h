// Elementary functions for maths that is written once for both back ends. On the device they are CUDA's.
// On the host the C library's would stop a loop from vectorising, so these are polynomials with no branch,
// table or call, within 4 ulp, and with the C library's results for NaN, infinities and zeros.
// A loop vectorises only if they are inlined into it, which [[gnu::flatten]] on its function ensures.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "kiln/host_device.h"

namespace kiln::math {

#ifdef __CUDA_ARCH__

KILN_HOST_DEVICE inline float exp(float x) { return expf(x); }
KILN_HOST_DEVICE inline float log(float x) { return logf(x); }
KILN_HOST_DEVICE inline float log1p(float x) { return log1pf(x); }
KILN_HOST_DEVICE inline float tanh(float x) { return tanhf(x); }
KILN_HOST_DEVICE inline float erf(float x) { return erff(x); }
KILN_HOST_DEVICE inline float pow(float x, float y) { return powf(x, y); }
KILN_HOST_DEVICE inline float quick_exp(float x) { return __expf(x); }
KILN_HOST_DEVICE inline float quick_inverse(float x) { return __fdividef(1, x); }
KILN_HOST_DEVICE inline float saturate(float x) { return __saturatef(x); }

#else

namespace detail {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr double kLn2 = 0.6931471805599453;

/// `condition ? a : b` by masks. Given the operator, a compiler branches around arithmetic that might trap.
inline float select(bool condition, float a, float b) {
  const uint32_t mask = condition ? ~0U : 0U;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(a) & mask) | (std::bit_cast<uint32_t>(b) & ~mask));
}

/// A NaN stays one.
inline float clamp(float x, float low, float high) { return select(x < low, low, select(x > high, high, x)); }

/// first + x * (second + x * ...).
template <class T, class... Rest>
inline T polynomial([[maybe_unused]] T x, T first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * polynomial<T>(x, rest...);
  }
}

/// For |x| < 2^22. Adding 1.5 * 2^23 rounds the fraction away and leaves the integer in the low bits.
inline int32_t nearest_integer(float x) {
  constexpr float kShift = 0x1.8p23F;
  return static_cast<int32_t>(std::bit_cast<uint32_t>(x + kShift) - std::bit_cast<uint32_t>(kShift));
}

inline float power_of_two(int32_t n) { return std::bit_cast<float>(static_cast<uint32_t>(n + 127) << 23); }

/// e^r * 2^n for |r| <= ln(2) / 2, by Taylor's series. Scaling twice reaches subnormals and infinity.
inline float scaled_exp(float r, int32_t n) {
  const float series =
      polynomial(r, 1.0F, 1.0F, 0.5F, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040);
  return series * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

/// mantissa * 2^exponent, with the mantissa between sqrt(1/2) and sqrt(2).
struct Split {
  float mantissa, exponent;
};

/// For positive, finite x.
inline Split split(float x) {
  constexpr uint32_t kRootHalf = 0x3F3504F3;
  const bool subnormal = x < 0x1p-126F;
  const uint32_t above = std::bit_cast<uint32_t>(x * select(subnormal, 0x1p23F, 1)) - kRootHalf;
  return {std::bit_cast<float>((above & 0x7FFFFF) + kRootHalf),
          static_cast<float>(static_cast<int32_t>(above) >> 23) - select(subnormal, 23, 0)};
}

/// `ordinary` if x is positive and finite, and otherwise what a logarithm of x is.
inline float logarithm_or(float x, float ordinary) {
  return select(x > 0, select(x < kInfinity, ordinary, x), select(x == 0, -kInfinity, kNan));
}

/// For x >= 0. Every float from 2^23 up is whole, and below that, adding 2^23 rounds the fraction away.
inline bool is_whole(float x) { return select(x < 0x1p23F, (x + 0x1p23F) - 0x1p23F, x) == x; }

}  // namespace detail

/// x = n ln(2) + r. The first part of ln(2) has so few bits that its product with n is exact.
inline float exp(float x) {
  const float bounded = detail::clamp(x, -104, 89);
  const int32_t n = detail::nearest_integer(bounded * static_cast<float>(1 / detail::kLn2));
  const auto whole = static_cast<float>(n);
  constexpr float kHigh = 0x1.62e4p-1F;
  constexpr auto kLow = static_cast<float>(detail::kLn2 - kHigh);
  return detail::scaled_exp(bounded - whole * kHigh - whole * kLow, n);
}

/// For activations, in half the work: within 2 + |x| ulp, 0 below -87.7 and infinite above 88.4. It may lose
/// a NaN. The series is a minimax fit.
inline float quick_exp(float x) {
  constexpr float kShift = 0x1.8p23F + 127;  // Leaves n + 127, the exponent of 2^n, in the low bits.
  // As unsigned numbers, the bits of negative floats grow with their size, and as signed ones the others do.
  const uint32_t above = std::min(std::bit_cast<uint32_t>(x), std::bit_cast<uint32_t>(-88.0F));
  const auto bounded =
      std::bit_cast<float>(std::min(std::bit_cast<int32_t>(above), std::bit_cast<int32_t>(89.0F)));
  const float shifted = bounded * static_cast<float>(1 / detail::kLn2) + kShift;
  const float r = bounded - (shifted - kShift) * static_cast<float>(detail::kLn2);
  return detail::polynomial(r, 1.0F, 0.999999707F, 0.499991491F, 0.166676365F, 0.0418979875F,
                            0.00829031765F) *
         std::bit_cast<float>(std::bit_cast<uint32_t>(shifted) << 23);
}

inline float quick_inverse(float x) { return 1 / x; }

/// The nearest value from 0 to 1. It loses a NaN.
inline float saturate(float x) {
  return std::bit_cast<float>(std::min(std::max(std::bit_cast<int32_t>(x), 0), std::bit_cast<int32_t>(1.0F)));
}

/// ln(1 + f) = 2 artanh(s) for s = f / (2 + f). Writing 2s as f - sf keeps the leading term exact.
inline float log(float x) {
  const detail::Split parts = detail::split(x);
  const float f = parts.mantissa - 1;
  const float s = f / (2 + f);
  const float tail = s * s * detail::polynomial(s * s, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  return detail::logarithm_or(x, parts.exponent * static_cast<float>(detail::kLn2) + (f - s * (f - tail)));
}

/// Adds back, to first order, what rounding took from 1 + x.
inline float log1p(float x) {
  const float sum = 1 + x;
  return std::copysign(detail::logarithm_or(sum, log(sum) + (x - (sum - 1)) / sum), x);
}

/// Near zero, where the usual formula cancels, five terms of Lambert's continued fraction.
inline float tanh(float x) {
  const float a = std::fabs(x);
  const float square = a * a;
  const float near = a - a * square * (315 + 14 * square) / detail::polynomial(square, 945.0F, 420.0F, 15.0F);
  return std::copysign(detail::select(a < 0.625F, near, 1 - 2 / (exp(2 * a) + 1)), x);
}

/// Least-squares fits: of erf(a) / a - 1 in a^2 up to 1, and of ln(erfc(a)) + a^2 in a - 1 up to 4, where
/// erf rounds to 1.
inline float erf(float x) {
  const float a = detail::clamp(std::fabs(x), 0, 4);
  const float near = detail::polynomial(a * a, 0.128379166F, -0.376126269F, 0.112835975F, -0.0268543288F,
                                        0.00518931194F, -0.000801885499F, 7.88249711e-5F);
  const float far = detail::polynomial(a - 1, -0.849605532F, -0.638965435F, 0.15686326F, -0.0414192244F,
                                       0.0097411331F, -0.00170857261F, 0.000153278281F);
  return std::copysign(detail::select(a < 1, a + a * near, 1 - exp(far - a * a)), x);
}

/// 2^(y log2|x|), with the exponent in double, since its absolute error is the result's relative one.
inline float pow(float x, float y) {
  using detail::select;
  const float base = std::fabs(x);
  const detail::Split parts = detail::split(base);
  const double s = (parts.mantissa - 1.0) / (parts.mantissa + 1.0);
  const double artanh = s * detail::polynomial(s * s, 1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11);
  const double exponent = y * (detail::logarithm_or(base, parts.exponent) + artanh * (2 / detail::kLn2));
  const int32_t n = detail::nearest_integer(detail::clamp(static_cast<float>(exponent), -152, 130));
  const float r = detail::clamp(static_cast<float>((exponent - n) * detail::kLn2), -0.5F, 0.5F);
  const float magnitude = select(y == 0, 1, select(base == 1, 1, detail::scaled_exp(r, n)));

  const bool whole = detail::is_whole(std::fabs(y));
  const float sign = select(detail::is_whole(std::fabs(y) / 2), 1, std::copysign(1.0F, x));
  const float unreal = select(x < 0, select(base < detail::kInfinity, detail::kNan, magnitude), magnitude);
  return select(whole, sign * magnitude, unreal);
}

#endif

/// It may lose a NaN too.
KILN_HOST_DEVICE inline float quick_sigmoid(float x) { return quick_inverse(1 + quick_exp(-x)); }

KILN_HOST_DEVICE inline float sigmoid(float x) { return quick_inverse(1 + exp(-x)); }

}  // namespace kiln::math
