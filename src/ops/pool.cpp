#include "ops/pool.h"

namespace kiln {
namespace {

using kernels::PoolAxis;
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

std::string describe(const PoolShape& shape) {
  return fmt::format("{}x{}, stride {}, padding {}", shape.rows.size, shape.columns.size, shape.rows.stride,
                     shape.rows.padding);
}

Tensor pool_gradient(const PoolShape& shape, Tensor x, Tensor dy, Tensor winners) {
  using K = kernels::PoolGradient;
  const Tensor dx = like(x);
  record_launch(Draft(K{.shape = shape}).reads(&K::dy, dy).reads(&K::winners, winners).writes(&K::dx, dx));
  return dx;
}

}  // namespace

Tensor max_pool(Tensor x, PoolWindow window) {
  const PoolShape shape = pool_shape("max_pool", x, window);
  Graph& graph = x.graph();
  graph.check(window.size <= 16, "max_pool takes windows up to 16 x 16, not {0} x {0}", window.size);
  const Tensor y = graph.temporary({x.dtype(), output_of(shape)});
  return record(ops::MaxPool{x, y, graph.temporary({DType::uint8, y.shape()}), shape}).y;
}

std::string ops::MaxPool::attributes() const { return describe(shape); }

void ops::MaxPool::gradient(Gradients& gradients) const {
  gradients.add(x, pool_gradient(shape, x, gradients.of(y), winners));
}

void ops::MaxPool::lower() const {
  using K = kernels::MaxPool;
  emit(x.graph(), K{.shape = shape}).reads(&K::x, x).writes(&K::y, y).writes_if_read(&K::winners, winners);
}

std::string ops::AveragePool::attributes() const { return describe(shape); }

void ops::AveragePool::gradient(Gradients& gradients) const {
  gradients.add(x, pool_gradient(shape, x, gradients.of(y), {}));
}

void ops::AveragePool::lower() const {
  using K = kernels::AveragePool;
  emit(x.graph(), K{.shape = shape}).reads(&K::x, x).writes(&K::y, y);
}

Tensor avg_pool(Tensor x, PoolWindow window) {
  const PoolShape shape = pool_shape("avg_pool", x, window);
  return record(ops::AveragePool{x, x.graph().temporary({x.dtype(), output_of(shape)}), shape}).y;
}

Tensor global_avg_pool(Tensor x) {
  check_image("global_avg_pool", x);
  const auto whole = [](int64_t extent) { return axis_of(extent, {.size = static_cast<int>(extent)}); };
  const PoolShape shape{x.dtype(), x.shape()[0], x.channels(), whole(x.shape()[1]), whole(x.shape()[2])};
  return record(ops::AveragePool{x, x.graph().temporary({x.dtype(), {shape.batch, shape.channels}}), shape})
      .y;
}

Tensor sum_pool(Tensor x, int size) {
  using K = kernels::AveragePool;
  const PoolShape shape = pool_shape("sum_pool", x, {.size = size});
  const Tensor y = x.graph().temporary({x.dtype(), output_of(shape)});
  record_launch(
      Draft(K{.shape = shape, .factor = static_cast<float>(size * size)}).reads(&K::x, x).writes(&K::y, y));
  return y;
}

}  // namespace kiln
