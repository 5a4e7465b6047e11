#include "harness/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/check.h"
#include "base/half.h"
#include "kiln/random.h"

namespace kiln::harness {

float rounded(float value, DType dtype) {
  if (dtype == DType::fp32) return value;
  return dtype == DType::bf16 ? from_bf16(to_bf16(value)) : from_fp16(to_fp16(value));
}

void DeviceArray::fill_random(double low, double high, uint64_t seed, DType rounded_to) const {
  // Drawing every element would take longer than the benchmark. A prime period lines up with no axis.
  constexpr int64_t kPeriod = 65537;
  Random random(seed, RandomUse::synthetic);
  std::vector<float> values(std::min(count, kPeriod));
  for (float& value : values) value = rounded(static_cast<float>(random.uniform(low, high)), rounded_to);
  std::vector<uint16_t> narrow(values.size());
  std::ranges::transform(values, narrow.begin(), dtype == DType::bf16 ? to_bf16 : to_fp16);

  const void* period = dtype == DType::fp32 ? static_cast<const void*>(values.data()) : narrow.data();
  const size_t size = size_of(dtype);
  for (int64_t done = 0; done < count; done += kPeriod)
    device.copy(data + done * size, period, std::min(kPeriod, count - done) * size, Stream::compute);
  device.synchronize();
}

std::vector<float> DeviceArray::read() const {
  std::vector<float> values(count);
  if (dtype == DType::fp32) {
    device.copy_now(values.data(), data, count * sizeof(float));
    return values;
  }
  std::vector<uint16_t> narrow(count);
  device.copy_now(narrow.data(), data, count * sizeof(uint16_t));
  std::ranges::transform(narrow, values.begin(), [&](uint16_t bits) {
    return dtype == DType::bf16 ? from_bf16(bits) : from_fp16(bits);
  });
  return values;
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

double worse(double a, double b) { return std::isnan(a) || a > b ? a : b; }

template <class Number>
double relative_error(const std::vector<Number>& actual, const std::vector<Number>& expected) {
  require(actual.size() == expected.size(), "there are {} values where {} were expected", actual.size(),
          expected.size());
  double difference = 0;
  double magnitude = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] != expected[i]) difference = worse(difference, std::abs(actual[i] - expected[i]));
    if (std::isfinite(expected[i])) magnitude = std::max<double>(magnitude, std::abs(expected[i]));
  }
  return magnitude > 0 ? difference / magnitude : difference;
}

template double relative_error(const std::vector<float>&, const std::vector<float>&);
template double relative_error(const Values&, const Values&);

double tolerance_for(DType precision) {
  return precision == DType::bf16 ? 1.2e-2 : precision == DType::fp16 ? 1.5e-3 : 2e-5;
}

double norm_error(std::span<const float> actual, std::span<const float> expected) {
  double difference = 0;
  double magnitude = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected[i];
    difference += (actual[i] - wanted) * (actual[i] - wanted);
    magnitude += wanted * wanted;
  }
  return std::sqrt(magnitude > 0 ? difference / magnitude : difference);
}

WeightedChange weighted_change(std::span<const float> before, std::span<const float> after,
                               std::span<const float> weights) {
  double sum = 0;
  double squares = 0;
  for (size_t i = 0; i < before.size(); ++i) {
    // A lone value, such as a loss, may have had all of its change rounded away.
    if (after[i] == before[i] && before.size() > 1) continue;
    const double weight = weights[i];
    sum += weight * (double{after[i]} - before[i]);
    squares += weight * before[i] * weight * before[i];
  }
  constexpr double kRoundings = 4;
  return {sum, kRoundings * std::numeric_limits<float>::epsilon() * std::sqrt(squares)};
}

}  // namespace kiln::harness
