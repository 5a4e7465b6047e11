#include <numeric>

#include "harness/cases.h"

namespace kiln::harness {
namespace {

// Each row is mixed with the first until little of its own is left, which gives a condition number of 1e3 or
// so.
double orthonormal_error(Device& device, DType precision, const Shape& shape) {
  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  Random random(3, RandomUse::synthetic);
  Values x = random_values(random, elements(shape), DType::fp32);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t row = i / columns % rows;
    if (row > 0) x[i] = static_cast<float>(x[i - row * columns] + 0.05 * x[i]);
  }
  Values expected = x;
  for (int64_t row = 0; row < shape[0] * rows; ++row) {
    const std::span own = std::span(expected).subspan(row * columns, columns);
    for (int64_t earlier = row - row % rows; earlier <= row; ++earlier) {
      const double* other = &expected[earlier * columns];
      const double dot = std::inner_product(own.begin(), own.end(), other, 0.0);
      for (int64_t c = 0; c < columns; ++c)
        own[c] = earlier < row ? own[c] - dot * other[c] : own[c] / std::sqrt(dot);
    }
  }
  Trial trial(device, precision, false);
  return relative_error(trial.run({orthonormal_rows(trial.feed(shape, x, DType::fp32))})[0], expected);
}

double identity_error(Device& device, DType precision) {
  Trial trial(device, precision, false);
  const Tensor x = trial.feed({2, 2, 3}, Values(12, 2), precision);
  return relative_error(trial.run({x * identity_like(x)})[0], Values{2, 0, 0, 0, 2, 0, 2, 0, 0, 0, 2, 0});
}

}  // namespace

void orthonormal_cases(Cases& cases) {
  cases.check_within(2e-4, "orthonormal_rows", orthonormal_error, Shape{3, 7, 37});
  cases.check_within(2e-4, "orthonormal_rows_in_blocks", orthonormal_error, Shape{2, 71, 83});
  cases.check_within(0, "identity_like", identity_error);
}

}  // namespace kiln::harness
