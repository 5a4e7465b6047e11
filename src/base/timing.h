#pragma once

#include <algorithm>
#include <vector>

namespace kiln {

struct Timing {
  double median;
  double spread;  ///< From the lower to the upper quartile, as a share of the median.
};

inline Timing summarize(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  const size_t last = seconds.size() - 1;
  const double median = (seconds[last / 2] + seconds[(last + 1) / 2]) / 2;
  return {median, (seconds[last - last / 4] - seconds[last / 4]) / median};
}

}  // namespace kiln
