#include "kernels/pool.h"

#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::AveragePool;
using kernels::MaxPool;
using kernels::PoolAxis;
using kernels::PoolGradient;
using kernels::PoolShape;

PoolAxis axis_of(int64_t extent, PoolWindow window) {
  const int input = static_cast<int>(extent);
  const int slack = input + 2 * window.padding - window.size + (window.ceil_mode ? window.stride - 1 : 0);
  int output = slack < 0 ? 0 : slack / window.stride + 1;
  if ((output - 1) * window.stride >= input + window.padding) --output;  // It would hold padding only.
  return {input, output, window.size, window.stride, window.padding};
}

PoolShape pool_shape(const char* op, Tensor x, PoolWindow window) {
  check_image(op, x);
  x.graph().check(
      window.size > 0 && window.stride > 0 && window.padding >= 0 && 2 * window.padding <= window.size,
      "{} has size {}, stride {} and padding {}", op, window.size, window.stride, window.padding);
  return {x.dtype(), x.shape()[0], x.channels(), axis_of(x.shape()[1], window),
          axis_of(x.shape()[2], window)};
}

Shape output_of(const PoolShape& shape) {
  return {shape.batch, shape.rows.output, shape.columns.output, shape.channels};
}

Tensor pool_gradient(const PoolShape& shape, Tensor x, Tensor dy, Tensor winners) {
  return emit(x.graph(), PoolGradient{.shape = shape})
      .reads(&PoolGradient::dy, dy)
      .reads(&PoolGradient::winners, winners)
      .writes(&PoolGradient::dx, type_of(x));
}

Tensor average(Tensor x, const PoolShape& shape, const Shape& result) {
  return emit(x.graph(), AveragePool{.shape = shape})
      .reads(&AveragePool::x, x)
      .backward([x](Call<AveragePool> forward, Gradients& gradients) {
        gradients.add(x, pool_gradient(forward->shape, x, gradients.of(forward[&AveragePool::y]), {}));
      })
      .writes(&AveragePool::y, {x.dtype(), result});
}

}  // namespace

Tensor max_pool(Tensor x, PoolWindow window) {
  const PoolShape shape = pool_shape("max_pool", x, window);
  x.graph().check(window.size <= 16, "max_pool takes windows up to 16 x 16, not {0} x {0}", window.size);
  return emit(x.graph(), MaxPool{.shape = shape})
      .reads(&MaxPool::x, x)
      .backward([x](Call<MaxPool> forward, Gradients& gradients) {
        const Tensor winners = forward.writes(&MaxPool::winners, {DType::uint8, output_of(forward->shape)});
        gradients.add(x, pool_gradient(forward->shape, x, gradients.of(forward[&MaxPool::y]), winners));
      })
      .writes(&MaxPool::y, {x.dtype(), output_of(shape)});
}

Tensor avg_pool(Tensor x, PoolWindow window) {
  const PoolShape shape = pool_shape("avg_pool", x, window);
  return average(x, shape, output_of(shape));
}

Tensor sum_pool(Tensor x, int size) {
  const PoolShape shape = pool_shape("sum_pool", x, {.size = size});
  return emit(x.graph(), AveragePool{.shape = shape, .factor = static_cast<float>(size * size)})
      .reads(&AveragePool::x, x)
      .writes(&AveragePool::y, {x.dtype(), output_of(shape)});
}

Tensor global_avg_pool(Tensor x) {
  check_image("global_avg_pool", x);
  const auto whole = [](int64_t extent) { return axis_of(extent, {.size = static_cast<int>(extent)}); };
  const PoolShape shape{x.dtype(), x.shape()[0], x.channels(), whole(x.shape()[1]), whole(x.shape()[2])};
  return average(x, shape, {shape.batch, shape.channels});
}

}  // namespace kiln
