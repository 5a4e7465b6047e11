#include "report/chart.h"

#include <algorithm>
#include <cmath>

namespace kiln::report {
namespace {

constexpr size_t kColors = 8;  // In style.css.
constexpr double kWidth = 400;
constexpr double kHeight = 220;
constexpr double kLeft = 54;
constexpr double kRight = kWidth - 14;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 24;

// Runs from one round number to another, in a few steps of 1, 2 or 5 times a power of ten.
class Axis {
 public:
  Axis(double low, double high, double least_step) {
    if (high - low <= 1e-3 * std::abs(high)) {  // Flat, or too nearly so for the labels to tell apart.
      const double margin = std::max(least_step, high == 0 ? 1 : 0.01 * std::abs(high));
      low -= margin;
      high += margin;
    }
    const double rough = (high - low) / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step_ = std::max(least_step, power * (rough <= power       ? 1
                                          : rough <= 2 * power ? 2
                                          : rough <= 5 * power ? 5
                                                               : 10));
    first_ = std::floor(low / step_);
    steps_ = static_cast<int>(std::ceil(high / step_) - first_);
  }

  int steps() const { return steps_; }
  double tick(int number) const { return (first_ + number) * step_; }
  double place(double value, double from, double to) const {
    return std::lerp(from, to, (value / step_ - first_) / steps_);
  }

 private:
  double step_;
  double first_;
  int steps_;
};

Axis axis_over(std::span<const Series> all, double Series::Point::*coordinate, double least_step) {
  double low = INFINITY;
  double high = -INFINITY;
  for (const Series& series : all) {
    for (const Series::Point& point : series.points) {
      low = std::min(low, point.*coordinate);
      high = std::max(high, point.*coordinate);
    }
  }
  return {low, high, least_step};
}

Html legend_entry(size_t color, std::string_view name, std::string_view value) {
  return Html(R"(<span class="c{}"><i></i><bdi>{}</bdi> {}</span>)", color % kColors, name, value);
}

Html grid_of(const Axis& epochs, const Axis& values) {
  Html grid;
  for (int i = 0; i <= values.steps(); ++i) {
    grid += Html(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                 R"(<text x="{0}" y="{2:.1f}" dx="-6" dy="4" text-anchor="end">{3}</text>)",
                 kLeft, kRight, values.place(values.tick(i), kBottom, kTop), format_number(values.tick(i)));
  }
  for (int i = 0; i <= epochs.steps(); ++i) {
    grid += Html(R"(<text x="{:.1f}" y="{}" dy="18" text-anchor="middle">{}</text>)",
                 epochs.place(epochs.tick(i), kLeft, kRight), kBottom, format_number(epochs.tick(i)));
  }
  return grid;
}

}  // namespace

Html line_chart(std::span<const Series> series) {
  constexpr size_t kMostDots = 40;
  const Axis epochs = axis_over(series, &Series::Point::epoch, 1);
  const Axis values = axis_over(series, &Series::Point::value, 0);
  Html drawing = grid_of(epochs, values);
  Html legend;
  for (const Series& line : series) {
    Html corners;
    Html dots;
    for (const Series::Point& point : line.points) {
      const double x = epochs.place(point.epoch, kLeft, kRight);
      const double y = values.place(point.value, kBottom, kTop);
      corners += Html("{:.1f},{:.1f} ", x, y);
      if (line.points.size() > kMostDots && &point != &line.points.back()) continue;
      dots += Html(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{}, epoch {}: {}</title></circle>)", x, y,
                   line.name, point.epoch, format_number(point.value));
    }
    drawing += Html(R"(<g class="c{}"><polyline points="{}"/>{}</g>)", line.color % kColors, corners, dots);
    legend += legend_entry(line.color, line.name, format_number(line.points.back().value));
  }
  return Html(R"(<svg viewBox="0 0 {} {}" role="img">{}</svg><div class="legend">{}</div>)", kWidth, kHeight,
              drawing, legend);
}

Html share_bar(std::span<const Share> shares) {
  double total = 0;
  for (const Share& share : shares) total += share.amount;
  Html bar;
  Html legend;
  for (size_t i = 0; i < shares.size(); ++i) {
    const double percent = total > 0 ? 100 * shares[i].amount / total : 0;
    bar += Html(R"(<i class="c{}" style="width:{:.2f}%"></i>)", i % kColors, percent);
    legend += legend_entry(i, shares[i].name, fmt::format("{:.1f}%", percent));
  }
  return Html(R"(<div class="shares">{}</div><div class="legend">{}</div>)", bar, legend);
}

}  // namespace kiln::report
