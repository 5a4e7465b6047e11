// Launch: a thread an element. A warp's windows overlap, so each input crosses memory once.
#include "kernels/response_norm.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {
namespace {

// Reads the channels of the pixel that holds element `at`.
template <class T>
__device__ auto row_of(const void* tensor, int64_t at, int channels) {
  return [=, first = at - at % channels](int channel) { return load<T, 1>(tensor, first + channel)[0]; };
}

template <class T>
__global__ void __launch_bounds__(kBlockSize) response_norm_kernel(ResponseNorm k) {
  const ResponseWindow& window = k.window;
  const int64_t at = item_index();
  if (at >= window.rows * window.channels) return;
  const auto own = static_cast<int>(at % window.channels);
  const auto x = row_of<T>(k.x, at, window.channels);
  static_cast<T*>(k.y)[at] = static_cast<T>(x(own) * window.gain(window.energy(own, x)));
}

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
