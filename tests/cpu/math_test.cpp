#include "kiln/math.h"

#include <gtest/gtest.h>

#include <vector>

namespace kiln {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr double kMostUlp = 4;

// Infinite unless the two agree on being NaN, on being infinite, and on their sign.
double ulp_between(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(actual) || std::isnan(exact)) return std::isnan(actual) && std::isnan(exact) ? 0 : kInfinity;
  if (std::signbit(actual) != std::signbit(exact)) return kInfinity;
  if (std::isinf(actual) || std::isinf(rounded)) return actual == rounded ? 0 : kInfinity;
  const int exponent = std::max(std::ilogb(rounded), -126);
  return std::abs(actual - exact) / std::ldexp(1.0, exponent - 23);
}

// The special values, and every `stride`th bit pattern, which covers all magnitudes and both signs.
std::vector<float> floats(uint32_t stride) {
  std::vector<float> values{std::numeric_limits<float>::quiet_NaN()};
  for (const float value :
       {0.0F, 1e-45F, 0.5F, 1.0F, 1.0000001F, 0.99999994F, 1.4142F, 2.0F, 2.5F, 3.0F, 88.7F, 88.8F, 103.9F,
        255.0F, 8388607.5F, 8388609.0F, 16777216.0F, 3.4e38F, kInfinity}) {
    values.insert(values.end(), {value, -value});
  }
  for (uint64_t bits = 0; bits >> 32 == 0; bits += stride)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return values;
}

void expect_close(float (*actual)(float), double (*exact)(double)) {
  for (const float x : floats(4099)) ASSERT_LE(ulp_between(actual(x), exact(x)), kMostUlp) << "at " << x;
}

TEST(Math, TheMeasureRejectsWrongAnswers) {
  EXPECT_EQ(ulp_between(1 + 0x5p-23F, 1), 5);
  EXPECT_GT(ulp_between(std::nanf(""), 1), kMostUlp);
  EXPECT_GT(ulp_between(0.0F, -0.0), kMostUlp);
}

TEST(Math, Exp) {
  expect_close(math::exp, [](double x) { return std::exp(x); });
}
TEST(Math, Log) {
  expect_close(math::log, [](double x) { return std::log(x); });
}
TEST(Math, Log1p) {
  expect_close(math::log1p, [](double x) { return std::log1p(x); });
}
TEST(Math, Tanh) {
  expect_close(math::tanh, [](double x) { return std::tanh(x); });
}
TEST(Math, Erf) {
  expect_close(math::erf, [](double x) { return std::erf(x); });
}

TEST(Math, QuickExpIsWithinItsBound) {
  for (const float x : floats(4099)) {
    if (std::abs(x) < 87) {
      ASSERT_LE(ulp_between(math::quick_exp(x), std::exp(double{x})), 2 + std::abs(x)) << "at " << x;
    } else if (std::abs(x) >= 89) {
      ASSERT_EQ(math::quick_exp(x), x < 0 ? 0 : kInfinity) << "at " << x;
    }
  }
}

TEST(Math, Sigmoid) {
  // Where e^-x overflows a float, the result is zero and not a subnormal.
  expect_close(math::sigmoid, [](double x) {
    return std::isinf(std::exp(static_cast<float>(-x))) ? 0 : 1 / (1 + std::exp(-x));
  });
}

TEST(Math, Pow) {
  const std::vector<float> exponents = floats(16777259);
  for (const float x : floats(1048583)) {
    for (const float y : exponents)
      ASSERT_LE(ulp_between(math::pow(x, y), std::pow(double{x}, double{y})), kMostUlp) << x << " ^ " << y;
  }
}

}  // namespace
}  // namespace kiln
