#include "swish.h"

#include "kiln/custom_op.h"

namespace {

using kiln::Input;

KILN_HOST_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

#ifdef KILN_GPU_SOURCE
using namespace kiln::kernels;

// Each thread moves up to 16 bytes at once.
template <class T, int Width>
__global__ void swish_kernel(kiln::Output y, Input x) {
  const int64_t offset = item_index() * Width;
  if (offset >= y.count) return;
  const auto values = load<T, Width>(x.data, offset);
  store_each<T, Width>(y.data, offset, [&](int i) { return values[i] * sigmoid(values[i]); });
}
#endif

struct Swish {
  static constexpr const char* kName = "swish";

  KILN_HOST_DEVICE float operator()(int64_t i, Input x) const { return x[i] * sigmoid(x[i]); }

#ifdef KILN_GPU_SOURCE
  // Optional: without it, the GPU runs the formula above, as it does for the gradient.
  void enqueue(CudaStream stream, kiln::Output y, Input x) const {
    with_vector(x.dtype, static_cast<int>(x.count), [&]<class T, int Width>() {
      launch(swish_kernel<T, Width>, thread_per_item(y.count / Width), stream, y, x);
    });
  }
#endif
};

struct SwishGradient {
  static constexpr const char* kName = "swish_gradient";

  KILN_HOST_DEVICE float operator()(int64_t i, Input x, Input dy) const {
    const float s = sigmoid(x[i]);
    return dy[i] * s * (1 + x[i] * (1 - s));
  }
};

}  // namespace

kiln::Tensor swish(kiln::Tensor x) {
  return with_gradient(custom_op(Swish{}, x.shape(), x), {x}, [x](kiln::Tensor dy) {
    return std::vector{custom_op(SwishGradient{}, x.shape(), x, dy)};
  });
}
