#pragma once

#include <span>
#include <vector>

#include "report/html.h"

namespace kiln::report {

struct Series {
  struct Point {
    double x;
    double value;
  };

  std::string name;
  size_t color;
  std::vector<Point> points;  ///< Finite, and at least one.
};

/// What a chart's lines run over.
struct Across {
  std::string name = "epoch";
  double least_step = 1;
  bool is_logarithmic = false;
};

/// Lines as SVG, and their legend. That gives each line's last value, unless the axis is logarithmic.
Html line_chart(std::span<const Series> series, const Across& across = {});

struct Share {
  std::string name;
  double amount;
};

/// One bar, cut in proportion, and its legend.
Html share_bar(std::span<const Share> shares);

}  // namespace kiln::report
