// Numbers on their way to and from a device, in any precision, and how far two sets of them differ.
#pragma once

#include <span>
#include <vector>

#include "runtime/device.h"

namespace kiln::harness {

using Values = std::vector<double>;

/// A floating-point array on a device.
struct DeviceArray {
  Device& device;
  std::byte* data;
  DType dtype;
  int64_t count;

  /// Uniform draws that depend on `seed` alone, so that two devices can be given the same. So can two
  /// precisions, if the wider's are rounded to the narrower.
  void fill_random(double low, double high, uint64_t seed, DType rounded_to = DType::fp32) const;
  std::vector<float> read() const;
};

float rounded(float value, DType dtype);

/// What a few roundings to the precision may cost.
double tolerance_for(DType precision);
/// The larger error, or NaN if either is.
double worse(double a, double b);
/// The largest difference over the largest expected magnitude. Like the next, NaN if any value is.
template <class Number = double>
double relative_error(const std::vector<Number>& actual, const std::vector<Number>& expected);
/// The norm of the difference over the norm of what was expected.
double norm_error(std::span<const float> actual, std::span<const float> expected);
bool all_finite(std::span<const float> values);

struct WeightedChange {
  double sum;       ///< Of weight * (after - before).
  double rounding;  ///< How much of it fp32's rounding of the changed values could explain.
};

WeightedChange weighted_change(std::span<const float> before, std::span<const float> after,
                               std::span<const float> weights);

}  // namespace kiln::harness
