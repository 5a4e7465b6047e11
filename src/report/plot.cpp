#include "report/plot.h"

#include <algorithm>
#include <cmath>

namespace kiln::report {

Axis Axis::linear(double low, double high, double least_step) {
  if (high - low <= 1e-3 * std::abs(high)) {  // Flat, or too nearly so for the labels to tell apart.
    const double margin = std::max(least_step, high == 0 ? 1 : 0.01 * std::abs(high));
    low -= margin;
    high += margin;
  }
  const double rough = (high - low) / 5;
  const double power = std::pow(10, std::floor(std::log10(rough)));
  const double multiple = rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10;
  const double step = std::max(least_step, multiple * power);
  const double first = std::floor(low / step);
  Axis axis;
  for (int i = 0; i <= std::ceil(high / step) - first; ++i) axis.ticks_.push_back((first + i) * step);
  // Values so far apart that their distance overflows have no round steps.
  if (axis.ticks_.size() < 2) axis.ticks_ = {low, high};
  return axis;
}

Axis Axis::logarithmic(double low, double high) {
  constexpr double kMargin = 1.2;   // Keeps markers off the edges.
  constexpr int kMostDecades = 40;  // A rate of 0 or infinity has no decade.
  const double first = std::floor(std::log10(low / kMargin));
  const double decades = std::ceil(std::log10(high * kMargin)) - first;
  Axis axis;
  axis.is_logarithmic_ = true;
  for (int i = 0; i <= (decades < kMostDecades ? decades : kMostDecades); ++i)
    axis.ticks_.push_back(std::pow(10, first + i));
  return axis;
}

double Axis::share(double value) const {
  const double low = ticks_.front();
  const double high = ticks_.back();
  return is_logarithmic_ ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
}

Plot::Plot(Axis x, Axis y, double width, double height)
    : x_(std::move(x)), y_(std::move(y)), width_(width), height_(height) {
  for (const double tick : x_.ticks()) {
    svg_ += Html(R"(<line x1="{0:.1f}" x2="{0:.1f}" y2="{1}"/>)"
                 R"(<text x="{0:.1f}" y="{1}" dy="18" text-anchor="middle">{2}</text>)",
                 across(tick), height_, format_number(tick));
  }
  for (const double tick : y_.ticks()) {
    svg_ += Html(R"(<line x2="{0}" y1="{1:.1f}" y2="{1:.1f}"/>)"
                 R"(<text y="{1:.1f}" dx="-6" dy="4" text-anchor="end">{2}</text>)",
                 width_, down(tick), format_number(tick));
  }
}

void Plot::name_axes(std::string_view x_name, std::string_view y_name) {
  svg_ += Html(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", width_ / 2, height_ + 40, x_name);
  svg_ += Html(R"svg(<text x="{}" y="-54" text-anchor="middle" transform="rotate(-90)">{}</text>)svg",
               -height_ / 2, y_name);
}

void Plot::add_line(std::span<const Point> points, std::optional<size_t> series) {
  Html corners;
  for (const Point& point : points) corners += Html("{:.1f},{:.1f} ", across(point.x), down(point.y));
  svg_ += Html(R"(<polyline class="{}" points="{}" fill="none" stroke="currentColor" stroke-width="2")"
               R"( stroke-linejoin="round"/>)",
               series ? fmt::format("c{}", *series % kSeriesColors) : "", corners);
}

void Plot::add_marker(Point point, size_t series, std::string_view tooltip) {
  svg_ += marker(across(point.x), down(point.y), series, tooltip);
}

Html marker(double x, double y, size_t series, std::string_view tooltip) {
  // A disc, a triangle, a square and a diamond.
  constexpr const char* kShapes[] = {"m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", "m0-4l4 7h-8z", "m-3-3h6v6h-6z",
                                     "m0-4l4 4-4 4-4-4z"};
  const size_t form = series / kSeriesColors;
  return Html(R"(<path class="c{}" d="M{:.1f} {:.1f}{}" stroke="currentColor" fill="currentColor")"
              R"( fill-opacity="{}"><title>{}</title></path>)",
              series % kSeriesColors, x, y, kShapes[form % std::size(kShapes)],
              form < std::size(kShapes) ? 0.8 : 0.0, tooltip);
}

}  // namespace kiln::report
