#include <numeric>

#include "ops/internal.h"

namespace kiln {

void check_floating(const char* op, Tensor x) {
  require(bool(x), "{} was given no tensor", op);
  x.graph().check(std::ranges::count(kPrecisions, x.dtype()) > 0, "{} takes fp32, bf16 or fp16, not {}", op,
                  name_of(x.dtype()));
}

void check_image(const char* op, Tensor x) {
  check_floating(op, x);
  x.graph().check(x.shape().size() == 4, "{} takes [batch, height, width, channels], not {}", op,
                  to_string(x.shape()));
}

int checked_axis(const char* op, Tensor x, int axis) {
  const auto rank = static_cast<int>(x.shape().size());
  x.graph().check(axis >= -rank && axis < rank, "{} was given the axis {}, which {} does not have", op, axis,
                  to_string(x.shape()));
  return axis < 0 ? axis + rank : axis;
}

std::vector<int> all_axes(Tensor x) {
  std::vector<int> axes(x ? x.shape().size() : 0);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape broadcast_shape(const char* op, const Graph& graph, const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& extent = shape[shape.size() - shorter.size() + i];
    graph.check(
        extent == shorter[i] || extent == 1 || shorter[i] == 1,
        "{} cannot broadcast {} and {}: counted from the last, each pair of extents must be equal, or "
        "one of them 1",
        op, to_string(a), to_string(b));
    extent = std::max(extent, shorter[i]);
  }
  return shape;
}

}  // namespace kiln
