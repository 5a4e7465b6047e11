// Local response normalisation across channels. Bytes are per element, for 16-bit storage.
#include "kernels/response_norm.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

// Reads the channels of the pixel that holds element `at`.
template <class T>
__device__ auto row_of(const void* tensor, int64_t at, int channels) {
  return [=, first = at - at % channels](int channel) { return load<T, 1>(tensor, first + channel)[0]; };
}

// response_norm: damps a channel by its neighbours' energy.
//
// Computes  y[c] = x[c] * E[c]^-beta, for E[c] = k + alpha * the sum of x^2 within `radius` channels of c.
// Bytes     2 read + 2 written.
// Launch    256 threads a block, a thread an element. A warp's windows overlap, so the repeated reads of x
//           meet in the cache.
template <class T>
__global__ void __launch_bounds__(kBlockSize) response_norm_kernel(ResponseNorm k) {
  const ResponseWindow& window = k.window;
  const int64_t at = item_index();
  if (at >= window.rows * window.channels) return;
  const auto own = static_cast<int>(at % window.channels);
  const auto x = row_of<T>(k.x, at, window.channels);
  static_cast<T*>(k.y)[at] = static_cast<T>(x(own) * window.gain(window.energy(own, x)));
}

// response_norm_gradient: forms the energies again, so forward stores none.
//
// Computes  dx[c] = dy[c] * E[c]^-beta - 2 * alpha * beta * x[c] * S[c], where S[c] is the sum of
//           x * dy * E^(-beta - 1) within `radius` channels of c.
// Bytes     4 read (x, dy) + 2 written. A thread sums a window for each channel of its own window, from the
//           cache, so a wide one is bound by arithmetic.
// Launch    256 threads a block, a thread an element.
template <class T>
__global__ void __launch_bounds__(kBlockSize) response_norm_gradient_kernel(ResponseNormGradient k) {
  const ResponseWindow& window = k.window;
  const int64_t at = item_index();
  if (at >= window.rows * window.channels) return;
  const auto own = static_cast<int>(at % window.channels);
  const auto x = row_of<T>(k.x, at, window.channels);
  const auto dy = row_of<T>(k.dy, at, window.channels);
  const float pulls = window.sum(own, [&](int c) { return window.pull(x(c), dy(c), window.energy(c, x)); });
  static_cast<T*>(k.dx)[at] = static_cast<T>(dy(own) * window.gain(window.energy(own, x)) + x(own) * pulls);
}

}  // namespace

void enqueue(const ResponseNorm& kernel, CudaStream stream) {
  const LaunchShape shape = thread_per_item(kernel.window.rows * kernel.window.channels);
  with_type(kernel.window.dtype, [&]<class T>() { launch(response_norm_kernel<T>, shape, stream, kernel); });
}

void enqueue(const ResponseNormGradient& kernel, CudaStream stream) {
  const LaunchShape shape = thread_per_item(kernel.window.rows * kernel.window.channels);
  with_type(kernel.window.dtype,
            [&]<class T>() { launch(response_norm_gradient_kernel<T>, shape, stream, kernel); });
}

}  // namespace kiln::kernels
