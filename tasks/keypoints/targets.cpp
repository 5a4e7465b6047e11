#include "tasks/keypoints/targets.h"

namespace kiln::keypoints {
namespace {

IgnoredRegion region_of(const data::Box& box, const Placement& placement) {
  Points corners;
  for (const double x : {box.left, box.left + box.width}) {
    for (const double y : {box.top, box.top + box.height}) corners.emplace_back(placement.on_canvas({x, y}));
  }
  const data::Box extent = extent_of(corners).value_or(data::Box{});
  const data::Size canvas = placement.canvas();
  const auto column = [&](double x) { return std::clamp<double>(x, 0, canvas.width) / kStride; };
  const auto row = [&](double y) { return std::clamp<double>(y, 0, canvas.height) / kStride; };
  return {static_cast<int32_t>(column(extent.left)), static_cast<int32_t>(row(extent.top)),
          static_cast<int32_t>(std::ceil(column(extent.left + extent.width))),
          static_cast<int32_t>(std::ceil(row(extent.top + extent.height)))};
}

int radius_of(const data::Box& box, const Placement& placement, size_t types) {
  const double height = std::ceil(box.height * placement.scale() / kStride);
  const double width = std::ceil(box.width * placement.scale() / kStride);
  // The box of two points is thin whenever they are level.
  if (types == 2) return peak_radius(std::max(height, width), std::max(height, width));
  return peak_radius(height, width);
}

PointTarget target_at(Point on_canvas, data::Size canvas, int radius) {
  const Point at{on_canvas.x / kStride, on_canvas.y / kStride};
  // A point on the far edge belongs to the last cell.
  const int column = std::min(static_cast<int>(at.x), canvas.width / kStride - 1);
  const int row = std::min(static_cast<int>(at.y), canvas.height / kStride - 1);
  return {column, row, radius, static_cast<float>(at.x - column), static_cast<float>(at.y - row)};
}

}  // namespace

int peak_radius(double height, double width) {
  constexpr double kOverlap = 0.7;
  // Any wider, and fp32 would round the cells beside the peak to 1.
  constexpr double kWidest = 4096;
  const double b = kOverlap * (height + width);
  const double radius = std::sqrt(b * b + 4 * kOverlap * (1 - kOverlap) * height * width) - b;
  return static_cast<int>(std::clamp(radius, 1.0, kWidest));
}

void encode(std::span<const Instance> instances, const Placement& placement, std::span<const int> mirrored,
            const Targets& targets) {
  const size_t types = mirrored.size();
  for (size_t n = 0; n < instances.size(); ++n) {
    const Instance& instance = instances[n];
    Points shown = instance.points;
    for (std::optional<Point>& point : shown) {
      if (point && !placement.shows(*point)) point.reset();
    }
    // Without a box, the points in view stand in for one: those outside must have no say.
    const std::optional<data::Box> extent = extent_of(shown);
    const std::optional<data::Box> box = instance.stated_box ? instance.stated_box : extent;
    if (!box) continue;
    if (instance.is_crowd || !extent) {
      targets.ignored[n] = region_of(*box, placement);
      continue;
    }
    const int radius = radius_of(*box, placement, types);
    for (size_t k = 0; k < types; ++k) {
      if (!shown[k]) continue;
      targets.points[n * types + (placement.flips() ? mirrored[k] : k)] =
          target_at(placement.on_canvas(*shown[k]), placement.canvas(), radius);
    }
  }
}

}  // namespace kiln::keypoints
