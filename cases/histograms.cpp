#include <algorithm>
#include <cstring>

#include "graph/call.h"
#include "harness/cases.h"
#include "kernels/histogram.h"

namespace kiln::harness {
namespace {

using kernels::Histogram;
using kernels::Histograms;
using kernels::Stretch;

// Whole numbers from -20 to 44 fall two to a bin, with no rounding at any edge.
double histograms_error(Device& device, DType precision) {
  const std::vector<Stretch> stretches{{0, 2777}, {2816, 70}, {2944, 1}};
  Random random(8, RandomUse::synthetic);
  Values values(3008);
  for (double& value : values) value = static_cast<double>(random.below(65) - 20);
  for (const int64_t first : {0, 2816})
    std::ranges::copy(Values{44, NAN, -20, -INFINITY}, values.begin() + first);

  Trial trial(device, precision, false);
  const Tensor fed = trial.feed({std::ssize(values)}, values, precision);
  const Tensor places = trial.feed_bytes(records<Stretch>(3), stretches);
  const Tensor result = emit(trial.graph(), Histograms{.dtype = precision, .tensors = 3})
                            .reads(&Histograms::values, fed)
                            .reads(&Histograms::stretches, places)
                            .writes(&Histograms::histograms, records<Histogram>(3));
  const Values levels = trial.run({result})[0];
  const std::vector<uint8_t> bytes(levels.begin(), levels.end());

  double wrong = 0;
  for (size_t tensor = 0; tensor < stretches.size(); ++tensor) {
    Histogram actual{};
    std::memcpy(&actual, &bytes[tensor * sizeof actual], sizeof actual);
    Values own(values.begin() + stretches[tensor].offset, values.end());
    own.resize(stretches[tensor].count);
    std::erase_if(own, [](double value) { return !std::isfinite(value); });
    const auto [min, max] = std::ranges::minmax(own);
    for (const double value : own) {
      actual.sum -= value;
      actual.sum_of_squares -= value * value;
      --actual.counts[std::min(static_cast<int>(value - min) / 2, Histogram::kBins - 1)];
    }
    wrong += std::abs(actual.min - min) + std::abs(actual.max - max) + std::abs(actual.sum) +
             std::abs(actual.sum_of_squares);
    for (const int32_t count : actual.counts) wrong += std::abs(count);
  }
  return wrong;
}

}  // namespace

void histograms_cases(Cases& cases) { cases.check_within(0, "histograms", histograms_error); }

}  // namespace kiln::harness
