#include "report/chart.h"

#include <algorithm>
#include <cmath>

#include "report/plot.h"

namespace kiln::report {
namespace {

Axis axis_over(std::span<const Series> all, double Series::Point::*coordinate, double least_step,
               bool is_logarithmic = false) {
  double low = INFINITY;
  double high = -INFINITY;
  for (const Series& series : all) {
    for (const Series::Point& point : series.points) {
      low = std::min(low, point.*coordinate);
      high = std::max(high, point.*coordinate);
    }
  }
  return is_logarithmic ? Axis::logarithmic(low, high) : Axis::linear(low, high, least_step);
}

Html legend_entry(size_t color, std::string_view name, std::string_view value) {
  return Html(R"(<span class="c{}"><i></i><bdi>{}</bdi> {}</span>)", color % kSeriesColors, name, value);
}

}  // namespace

Html line_chart(std::span<const Series> series, const Across& across) {
  constexpr size_t kMostMarkers = 40;
  Plot plot(axis_over(series, &Series::Point::x, across.least_step, across.is_logarithmic),
            axis_over(series, &Series::Point::value, 0),
            /*width=*/332, /*height=*/186);
  Html legend;
  for (const Series& line : series) {
    std::vector<Plot::Point> points;
    points.reserve(line.points.size());
    for (const auto& [x, value] : line.points) points.push_back({x, value});
    plot.add_line(points, line.color);
    for (const Plot::Point& point :
         std::span(points).last(points.size() > kMostMarkers ? 1 : points.size())) {
      plot.add_marker(
          point, line.color,
          fmt::format("{}, {} {:.7g}: {}", line.name, across.name, point.x, format_number(point.y)));
    }
    legend +=
        legend_entry(line.color, line.name, across.is_logarithmic ? "" : format_number(points.back().y));
  }
  // The view takes in the labels around the plot.
  return Html(R"(<svg viewBox="-54 -10 400 220" role="img">{}</svg><div class="legend">{}</div>)", plot.svg(),
              legend);
}

Html share_bar(std::span<const Share> shares) {
  double total = 0;
  for (const Share& share : shares) total += share.amount;
  Html bar;
  Html legend;
  for (size_t i = 0; i < shares.size(); ++i) {
    const double percent = total > 0 ? 100 * shares[i].amount / total : 0;
    bar += Html(R"(<i class="c{}" style="width:{:.2f}%"></i>)", i % kSeriesColors, percent);
    legend += legend_entry(i, shares[i].name, fmt::format("{:.1f}%", percent));
  }
  return Html(R"(<div class="shares">{}</div><div class="legend">{}</div>)", bar, legend);
}

}  // namespace kiln::report
