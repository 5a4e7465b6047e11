#include "lab/roofline.h"

#include <algorithm>
#include <cmath>

#include "report/plot.h"

namespace kiln::lab {
namespace {

using report::Html;

// Colours that stay apart for colour-blind readers.
constexpr const char* kRooflineStyle =
    "line{stroke:#ddd} .c0{color:#0072b2} .c1{color:#e69f00} .c2{color:#009e73} .c3{color:#cc79a7} "
    ".c4{color:#56b4e9} .c5{color:#d55e00} .c6{color:#777} .c7{color:#000}";

// One plot of timed kernels under their roofs, with its title and legend.
class RooflinePanel {
 public:
  static constexpr double kLeft = 70;
  static constexpr double kHeight = 440;

  RooflinePanel(std::string title, std::string x_name, std::string y_name)
      : title_(std::move(title)), x_name_(std::move(x_name)), y_name_(std::move(y_name)) {}

  bool empty() const { return timings_.empty(); }

  double width() const {
    const double columns = std::ceil(static_cast<double>(roofs_.size() + series_.size()) / kLegendRows);
    return kLeft + kPlotWidth + 20 + columns * kLegendColumn;
  }

  void add_point(const std::string& series, double x, double y, const std::string& key) {
    const auto place = static_cast<size_t>(std::ranges::find(series_, series) - series_.begin());
    if (place == series_.size()) series_.push_back(series);
    timings_.push_back({place, {x, y}, fmt::format("{}: {:.1f} {}", key, y, y_name_)});
    xs_.push_back(x);
    ys_.push_back(y);
  }

  /// y = min(slope * x, height).
  void add_roof(std::string label, double slope, double height) {
    roofs_.push_back({std::move(label), slope, height});
    if (std::isfinite(slope)) xs_.push_back(height / slope);
    ys_.push_back(height);
  }

  Html svg(double top) const {
    const auto x = report::Axis::logarithmic(std::ranges::min(xs_), std::ranges::max(xs_));
    const auto y = report::Axis::logarithmic(std::ranges::min(ys_), std::ranges::max(ys_));
    report::Plot plot(x, y, kPlotWidth, kHeight - 100);
    plot.name_axes(x_name_, y_name_);
    for (const Roof& roof : roofs_) {
      const double start = std::max(x.ticks().front(), y.ticks().front() / roof.slope);
      const report::Plot::Point corners[] = {{start, std::min(roof.height, roof.slope * start)},
                                             {std::max(start, roof.height / roof.slope), roof.height},
                                             {x.ticks().back(), roof.height}};
      plot.add_line(corners);
    }
    for (const Timing& timing : timings_) plot.add_marker(timing.point, timing.series, timing.tooltip);
    return Html(R"svg(<g transform="translate({} {})"><text y="-12" font-weight="bold">{}</text>{}{}</g>)svg",
                kLeft, top + 30, title_, plot.svg(), legend());
  }

 private:
  static constexpr double kPlotWidth = 620;
  static constexpr double kLegendColumn = 200;
  static constexpr int kLegendRows = 20;

  struct Timing {
    size_t series;
    report::Plot::Point point;
    std::string tooltip;
  };

  struct Roof {
    std::string label;
    double slope, height;
  };

  // It names the roofs too, which may be too close to label where they lie.
  Html legend() const {
    Html entries;
    int count = 0;
    const auto add = [&](const Html& sign, std::string_view name) {
      const auto [column, row] = std::div(count++, kLegendRows);
      entries += Html(R"svg(<g transform="translate({} {})">{}<text x="12" y="4">{}</text></g>)svg",
                      kPlotWidth + 24 + column * kLegendColumn, 8 + row * 17, sign, name);
    };
    for (const Roof& roof : roofs_)
      add(Html(R"(<path d="M-6 0h12" stroke="black" stroke-width="2"/>)"), roof.label);
    for (size_t i = 0; i < series_.size(); ++i) add(report::marker(0, 0, i, series_[i]), series_[i]);
    return entries;
  }

  std::string title_;
  std::string x_name_;
  std::string y_name_;
  std::vector<double> xs_;  // What the axes must cover.
  std::vector<double> ys_;
  std::vector<std::string> series_;
  std::vector<Timing> timings_;
  std::vector<Roof> roofs_;
};

}  // namespace

std::string roofline_svg(const std::vector<Row>& rows, const std::string& title, double copy_bytes_per_second,
                         const std::map<DType, double>& product_flops_per_second) {
  RooflinePanel memory("Kernels bound by memory", "MB moved", "GB/s");
  RooflinePanel arithmetic("Convolutions and matrix products", "FLOP a byte", "GFLOP/s");
  for (const Row& row : rows) {
    if (!row.time) continue;
    const std::string& kernel = row.launches.size() > 1 ? "whole pass" : row.launches[0];
    const std::string series = row.variant == kKiln ? kernel : row.variant + " pass";
    if (row.flops > 0) {
      arithmetic.add_point(series, row.done_flops / row.bytes, 1e-9 * row.done_flops / row.time->median,
                           row.key());
    } else {
      memory.add_point(series, 1e-6 * row.bytes, 1e-9 * row.bytes / row.time->median, row.key());
    }
  }
  const double copy = 1e-9 * copy_bytes_per_second;
  memory.add_roof(fmt::format("copy, {:.1f} GB/s", copy), INFINITY, copy);
  for (const auto& [precision, rate] : product_flops_per_second)
    arithmetic.add_roof(fmt::format("{} peak, {:.0f} GFLOP/s", name_of(precision), 1e-9 * rate), copy,
                        1e-9 * rate);

  Html body(R"(<text x="{}" y="24" font-size="15">{}</text>)", RooflinePanel::kLeft, title);
  double height = 40;
  for (const RooflinePanel* panel : {&memory, &arithmetic}) {
    if (panel->empty()) continue;
    body += panel->svg(height);
    height += RooflinePanel::kHeight;
  }
  return Html(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}")"
              R"( font-family="sans-serif" font-size="12"><desc>kiln roofline</desc><style>{2}</style>)"
              R"(<rect width="{0}" height="{1}" fill="white"/>{3}</svg>)"
              "\n",
              std::max(memory.width(), arithmetic.width()), height, kRooflineStyle, body)
      .markup();
}

}  // namespace kiln::lab
