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

}  // namespace kiln
