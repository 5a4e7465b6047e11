// What people labelled. Coordinates are continuous: pixel i covers [i, i + 1).
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kiln/image.h"

namespace kiln::keypoints {

struct Point {
  double x = 0;
  double y = 0;
};

inline double distance(Point a, Point b) { return std::hypot(a.x - b.x, a.y - b.y); }

/// One for each type, and empty where it is unlabelled.
using Points = std::vector<std::optional<Point>>;

/// The least box around the labelled points, if there are any.
inline std::optional<data::Box> extent_of(const Points& points) {
  Point low{INFINITY, INFINITY};
  Point high{-INFINITY, -INFINITY};
  for (const std::optional<Point>& point : points) {
    if (!point) continue;
    low = {std::min(low.x, point->x), std::min(low.y, point->y)};
    high = {std::max(high.x, point->x), std::max(high.y, point->y)};
  }
  if (low.x > high.x) return std::nullopt;
  return data::Box{low.x, low.y, high.x - low.x, high.y - low.y};
}

struct Instance {
  Points points;  ///< None at all if none is labelled.
  std::optional<data::Box> stated_box = {};
  std::optional<double> stated_area = {};
  bool is_crowd = false;

  /// Whether a model is meant to find it.
  bool counts() const { return !is_crowd && !points.empty(); }
  data::Box box() const { return stated_box ? *stated_box : extent_of(points).value_or(data::Box{}); }
  double area() const { return stated_area ? *stated_area : box().width * box().height; }
};

using Id = std::variant<int64_t, std::string>;

/// By which 7 and "7" are the same id.
inline std::string spelling(const Id& id) {
  return std::holds_alternative<int64_t>(id) ? std::to_string(std::get<int64_t>(id))
                                             : std::get<std::string>(id);
}

struct AnnotatedImage {
  Id id;
  std::string file;
  std::optional<data::Size> size;
  std::vector<Instance> instances = {};
};

/// The kind of thing that is labelled.
struct Category {
  Id id = 1;
  std::vector<std::string> types = {};
  std::vector<double> skeleton = {};  ///< The two ends of each limb, as types from 0.
  std::vector<double> sigmas = {};    ///< For OKS. Empty if the file has none.
};

struct Annotations {
  Category category;
  std::vector<AnnotatedImage> images;  ///< In order of id, as COCO's evaluator takes them.
};

}  // namespace kiln::keypoints
