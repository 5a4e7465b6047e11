#include "kernels/log_softmax.h"
#include "kernels/warp_rows.cuh"

namespace kiln::kernels {
namespace {

// log_softmax: each row as log-probabilities, or the gradient of that.
//
// Computes  y = z - log(the row's sum of exp(z)), for z = x - the row's maximum, which cannot overflow.
//           With dy: dy - exp(y) * the row's sum of dy. That y is computed again, since in 16 bits a stored
//           one would be too coarse to take exp of.
// Bytes     For 16-bit storage, 2 read + 2 written an element, and 2 more read with dy. A row is read three
//           times, twice from the cache.
// Launch    256 threads a block, a warp a row, so its sums need shuffles only.
template <class T>
__global__ void __launch_bounds__(kBlockSize) log_softmax_kernel(LogSoftmax k) {
  const auto x = [&](int64_t at) { return load<T, 1>(k.x, at)[0]; };
  const auto dy = [&](int64_t at) { return load_or<T, 1>(k.dy, at, 0)[0]; };
  float maximum = -INFINITY;
  for_own_columns(k.rows, k.columns, [&](int64_t at) { maximum = fmaxf(maximum, x(at)); });
  maximum = warp_max(maximum);
  float sum = 0;
  float dy_sum = 0;
  for_own_columns(k.rows, k.columns, [&](int64_t at) {
    sum += expf(x(at) - maximum);
    dy_sum += dy(at);
  });
  const float log_sum = logf(warp_sum(sum));
  dy_sum = warp_sum(dy_sum);
  for_own_columns(k.rows, k.columns, [&](int64_t at) {
    const float y = x(at) - maximum - log_sum;
    static_cast<T*>(k.y)[at] = static_cast<T>(k.dy == nullptr ? y : dy(at) - expf(y) * dy_sum);
  });
}

}  // namespace

void enqueue(const LogSoftmax& kernel, CudaStream stream) {
  with_type(kernel.dtype,
            [&]<class T>() { launch(log_softmax_kernel<T>, warp_per_row(kernel.rows), stream, kernel); });
}

}  // namespace kiln::kernels
