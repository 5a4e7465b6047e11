// Axes, lines and markers, as SVG. What it draws takes its colour from the class c0 to c7 of its series, and
// the grid is made of <line>s, so the document's style sheet decides how both look.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "report/html.h"

namespace kiln::report {

inline constexpr size_t kSeriesColors = 8;

/// Runs from one round number to another, around `low` and `high`.
class Axis {
 public:
  /// In a few steps of 1, 2 or 5 times a power of ten.
  static Axis linear(double low, double high, double least_step = 0);
  /// Over whole decades.
  static Axis logarithmic(double low, double high);

  const std::vector<double>& ticks() const { return ticks_; }
  /// 0 at the first tick and 1 at the last.
  double share(double value) const;

 private:
  std::vector<double> ticks_;
  bool is_logarithmic_ = false;
};

/// An area whose top left corner is the origin. The ticks' labels lie to its left and below it.
class Plot {
 public:
  struct Point {
    double x;
    double y;
  };

  Plot(Axis x, Axis y, double width, double height);

  void name_axes(std::string_view x_name, std::string_view y_name);
  /// A line of no series has the colour of text.
  void add_line(std::span<const Point> points, std::optional<size_t> series = std::nullopt);
  void add_marker(Point point, size_t series, std::string_view tooltip);

  const Html& svg() const { return svg_; }

 private:
  double across(double x) const { return width_ * x_.share(x); }
  double down(double y) const { return height_ * (1 - y_.share(y)); }

  Axis x_;
  Axis y_;
  double width_;
  double height_;
  Html svg_;
};

/// A series' marker at a place on the page. When the colours run out the shape changes, and then the fill.
Html marker(double x, double y, size_t series, std::string_view tooltip);

}  // namespace kiln::report
