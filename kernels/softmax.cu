// Softmax along the rows of a matrix. Bytes are per element, for 16-bit storage; arithmetic is fp32.
#include "kernels/softmax.h"
#include "kernels/warp_rows.cuh"

namespace kiln::kernels {
namespace {

// softmax: each row as probabilities.
//
// Computes  y = e / the row's sum of e, for e = exp(factor * (x - the row's maximum)), which cannot overflow.
// Bytes     2 read + 2 written. The row is read three times, twice from the cache.
// Launch    256 threads a block, a warp a row, so its sums need shuffles only.
template <class T>
__global__ void __launch_bounds__(kBlockSize) softmax_kernel(Softmax k) {
  float maximum = -INFINITY;
  for_own_columns(k.shape.rows, k.shape.columns,
                  [&](int64_t at) { maximum = fmaxf(maximum, load<T, 1>(k.x, at)[0]); });
  maximum = warp_max(maximum);
  const auto weight = [&](int64_t at) { return expf(k.shape.factor * (load<T, 1>(k.x, at)[0] - maximum)); };
  float sum = 0;
  for_own_columns(k.shape.rows, k.shape.columns, [&](int64_t at) { sum += weight(at); });
  sum = warp_sum(sum);
  for_own_columns(k.shape.rows, k.shape.columns,
                  [&](int64_t at) { static_cast<T*>(k.y)[at] = static_cast<T>(weight(at) / sum); });
}

// softmax_gradient: needs the result alone, not x.
//
// Computes  dx = factor * y * (dy - the row's sum of y * dy).
// Bytes     4 read (y, dy) + 2 written. The rows are read twice, once from the cache.
// Launch    256 threads a block, a warp a row, so its sums need shuffles only.
template <class T>
__global__ void __launch_bounds__(kBlockSize) softmax_gradient_kernel(SoftmaxGradient k) {
  const auto y = [&](int64_t at) { return load<T, 1>(k.y, at)[0]; };
  const auto dy = [&](int64_t at) { return load<T, 1>(k.dy, at)[0]; };
  float sum = 0;
  for_own_columns(k.shape.rows, k.shape.columns, [&](int64_t at) { sum += y(at) * dy(at); });
  sum = warp_sum(sum);
  for_own_columns(k.shape.rows, k.shape.columns, [&](int64_t at) {
    static_cast<T*>(k.dx)[at] = static_cast<T>(k.shape.factor * y(at) * (dy(at) - sum));
  });
}

}  // namespace

void enqueue(const Softmax& kernel, CudaStream stream) {
  with_type(kernel.shape.dtype,
            [&]<class T>() { launch(softmax_kernel<T>, warp_per_row(kernel.shape.rows), stream, kernel); });
}

void enqueue(const SoftmaxGradient& kernel, CudaStream stream) {
  with_type(kernel.shape.dtype, [&]<class T>() {
    launch(softmax_gradient_kernel<T>, warp_per_row(kernel.shape.rows), stream, kernel);
  });
}

}  // namespace kiln::kernels
