#include "ops/rearrange.h"

#include "ops/pool.h"

namespace kiln {

Tensor reshape(Tensor x, const Shape& shape) {
  check_floating("reshape", x);
  x.graph().check(elements(shape) == elements(x.shape()), "cannot reshape {} to {}", to_string(x.shape()),
                  to_string(shape));
  return shape == x.shape() ? x : record(ops::Reshape{x, x.graph().temporary({x.dtype(), shape})}).y;
}

Tensor upsample_nearest(Tensor x, int factor) {
  check_image("upsample_nearest", x);
  x.graph().check(factor >= 1, "upsample_nearest has the factor {}", factor);
  const Shape shape{x.shape()[0], x.shape()[1] * factor, x.shape()[2] * factor, x.channels()};
  return record(ops::Upsample{x, x.graph().temporary({x.dtype(), shape}), factor}).y;
}

void ops::Upsample::gradient(Gradients& gradients) const {
  gradients.add(x, sum_pool(gradients.of(y), factor));
}

Call<kernels::Upsample> ops::Upsample::launch() const {
  using K = kernels::Upsample;
  const K kernel{.dtype = x.dtype(),
                 .batch = y.shape()[0],
                 .height = static_cast<int>(y.shape()[1]),
                 .width = static_cast<int>(y.shape()[2]),
                 .channels = y.channels(),
                 .factor = factor};
  return emit(x.graph(), kernel).reads(&K::x, x).writes(&K::y, y);
}

}  // namespace kiln
