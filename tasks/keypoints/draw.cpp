#include "tasks/keypoints/draw.h"

#include "data/image.h"

namespace kiln::keypoints {
namespace {

using data::Color;
using data::MutableView;

// Steps of the golden ratio around the colour wheel keep any few colours far apart.
Color bright_color(double number) {
  const double hue = std::fmod(number * 0.618034, 1) * 6;
  const auto level = [&](double peak) {
    return static_cast<uint8_t>(255 * std::clamp(2 - std::abs(std::remainder(hue - peak, 6)), 0.0, 1.0));
  };
  return {level(0), level(2), level(4)};
}

void tint(MutableView image, int x, int y, Color color, double share) {
  if (image.channels == 1) color[0] = data::luma(color.data());
  uint8_t* pixel = image.at(x, y);
  for (int c = 0; c < image.channels; ++c) pixel[c] = std::lround(std::lerp(pixel[c], color[c], share));
}

// An antialiased line with round ends, or a disc if the two are the same.
void stroke(MutableView image, Point from, Point to, double radius, Color color) {
  const Point along{to.x - from.x, to.y - from.y};
  const double length_squared = along.x * along.x + along.y * along.y;
  if (!std::isfinite(length_squared)) return;
  const auto span = [&](double a, double b, int pixels) {
    return std::pair(static_cast<int>(std::clamp<double>(std::min(a, b) - radius - 1, 0, pixels)),
                     static_cast<int>(std::clamp<double>(std::max(a, b) + radius + 2, 0, pixels)));
  };
  const auto [left, right] = span(from.x, to.x, image.width);
  const auto [top, bottom] = span(from.y, to.y, image.height);
  for (int y = top; y < bottom; ++y) {
    for (int x = left; x < right; ++x) {
      const Point offset{x + 0.5 - from.x, y + 0.5 - from.y};
      const double part = length_squared > 0 ? (offset.x * along.x + offset.y * along.y) / length_squared : 0;
      const double t = std::clamp(part, 0.0, 1.0);
      const double cover = radius + 0.5 - distance(offset, {t * along.x, t * along.y});
      if (cover > 0) tint(image, x, y, color, std::min(cover, 1.0));
    }
  }
}

void draw_instance(const Points& points, size_t number, std::span<const double> skeleton, MutableView image) {
  const double weight = std::max(std::max(image.width, image.height) / 500.0, 0.6);
  const Color own = bright_color(static_cast<double>(number) + 0.25);
  const auto point = [&](double type) {
    return type >= 0 && type < static_cast<double>(points.size()) ? points[static_cast<size_t>(type)]
                                                                  : std::nullopt;
  };
  for (size_t i = 0; i + 1 < skeleton.size(); i += 2) {
    const std::optional<Point> from = point(skeleton[i]);
    const std::optional<Point> to = point(skeleton[i + 1]);
    if (from && to) stroke(image, *from, *to, weight, own);
  }
  if (const std::optional<data::Box> box = extent_of(points); box && skeleton.empty()) {
    for (const std::optional<Point>& end : points) {
      if (end) stroke(image, {box->left + box->width / 2, box->top + box->height / 2}, *end, weight, own);
    }
  }
  for (size_t k = 0; k < points.size(); ++k) {
    if (!points[k]) continue;
    stroke(image, *points[k], *points[k], 2.2 * weight + 0.7, {0, 0, 0});
    stroke(image, *points[k], *points[k], 2.2 * weight, bright_color(static_cast<double>(k)));
  }
}

void draw_glow(const PointTarget& point, Color color, MutableView canvas) {
  const auto first = [&](int cell) { return std::max(cell - point.radius, 0) * kStride; };
  const auto end = [&](int cell) { return std::min((cell + point.radius + 1) * kStride, canvas.width); };
  for (int y = first(point.row); y < end(point.row); ++y) {
    for (int x = first(point.column); x < end(point.column); ++x)
      tint(canvas, x, y, color, 0.6 * point.heat_at(x / kStride, y / kStride));
  }
}

}  // namespace

void draw_detections(std::span<const Detection> detections, std::span<const double> skeleton,
                     MutableView image) {
  for (size_t n = detections.size(); n-- > 0;) {  // The best on top.
    Points points;
    for (const DetectedPoint& point : detections[n].points)
      points.push_back(point.score > 0 ? std::optional(point.at) : std::nullopt);
    draw_instance(points, n, skeleton, image);
  }
}

void draw_encoded(const Targets& targets, int types, std::span<const double> skeleton, MutableView canvas) {
  for (const IgnoredRegion& region : targets.ignored) {
    for (int y = region.top * kStride; y < region.bottom * kStride; ++y) {
      for (int x = region.left * kStride; x < region.right * kStride; ++x)
        tint(canvas, x, y, (x + y) % 8 < 4 ? Color{255, 255, 255} : Color{}, 0.4);
    }
  }
  std::vector instances(targets.points.size() / types, Points(types));
  for (size_t i = 0; i < targets.points.size(); ++i) {
    const PointTarget& point = targets.points[i];
    if (!point.labelled()) continue;
    draw_glow(point, bright_color(static_cast<double>(i % types)), canvas);
    instances[i / types][i % types] = {kStride * (point.column + double{point.x}),
                                       kStride * (point.row + double{point.y})};
  }
  for (size_t n = 0; n < instances.size(); ++n) draw_instance(instances[n], n, skeleton, canvas);
}

}  // namespace kiln::keypoints
