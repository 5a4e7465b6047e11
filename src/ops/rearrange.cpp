#include "ops/rearrange.h"

#include "kernels/elementwise.h"
#include "ops/pool.h"

namespace kiln {
namespace {

struct TransposeOp {
  static constexpr const char* kName = "transpose";
  Tensor x, y;

  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const { gradients.add(x, transpose(gradients.of(y))); }

  void lower() const {
    using K = kernels::Transpose;
    const int64_t rows = y.shape().back();
    const int64_t columns = x.shape().back();
    const int64_t matrices = elements(x.shape()) / (rows * columns);
    emit(x.graph(), K{.dtype = x.dtype(), .matrices = matrices, .rows = rows, .columns = columns})
        .reads(&K::x, x)
        .writes(&K::y, y);
  }
};

}  // namespace

Tensor reshape(Tensor x, const Shape& shape) {
  check_floating("reshape", x);
  x.graph().check(elements(shape) == elements(x.shape()), "cannot reshape {} to {}", to_string(x.shape()),
                  to_string(shape));
  return shape == x.shape() ? x : record(ops::Reshape{x, x.graph().temporary({x.dtype(), shape})}).y;
}

Tensor transpose(Tensor x) {
  check_floating("transpose", x);
  Shape shape = x.shape();
  x.graph().check(shape.size() >= 2, "transpose takes [..., rows, columns], not {}", to_string(shape));
  std::swap(shape.end()[-2], shape.back());
  return record(TransposeOp{x, x.graph().temporary({x.dtype(), shape})}).y;
}

Tensor pad_channels(Tensor x, int before, int after) {
  check_floating("pad_channels", x);
  x.graph().check(!x.shape().empty(), "pad_channels cannot pad a scalar");
  Shape shape = x.shape();
  shape.back() += before + after;
  return record(ops::PadChannels{x, x.graph().temporary({x.dtype(), shape}), before}).y;
}

void ops::PadChannels::gradient(Gradients& gradients) const {
  gradients.add(x, record(PadChannels{gradients.of(y), like(x), -before}).y);
}

void ops::PadChannels::lower() const {
  using K = kernels::PadChannels;
  const K kernel{.dtype = x.dtype(),
                 .rows = elements(x.shape()) / x.channels(),
                 .x_channels = x.channels(),
                 .y_channels = y.channels(),
                 .before = before};
  emit(x.graph(), kernel).reads(&K::x, x).writes(&K::y, y);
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
