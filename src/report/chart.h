#pragma once

#include <span>
#include <vector>

#include "report/html.h"

namespace kiln::report {

struct Series {
  struct Point {
    double epoch;
    double value;
  };

  std::string name;
  size_t color;
  std::vector<Point> points;  ///< Finite, and at least one.
};

/// Lines over the epochs, as SVG, and their legend.
Html line_chart(std::span<const Series> series);

struct Share {
  std::string name;
  double amount;
};

/// One bar, cut in proportion, and its legend.
Html share_bar(std::span<const Share> shares);

}  // namespace kiln::report
