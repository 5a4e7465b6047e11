// A user's file of pointwise functors and kernels, which the tests compile for the emulator.
#include "kiln/custom_op.h"
#include "kiln/pointwise.h"

namespace {

struct Softsign {
  static constexpr const char* kName = "softsign";
  float knee;
  KILN_HOST_DEVICE float operator()(float x) const { return x / (knee + fabsf(x)); }
  KILN_HOST_DEVICE float derivative(float x) const { return knee / ((knee + fabsf(x)) * (knee + fabsf(x))); }
};

}  // namespace

kiln::Tensor softsign(kiln::Tensor x, float knee) { return kiln::pointwise(Softsign{knee}, x); }

namespace {

// Its CUDA code writes `written` elements, each `factor` times its input.
struct Twice {
  static constexpr const char* kName = "twice";
  int written;
  float factor;

  KILN_HOST_DEVICE float operator()(int64_t i, kiln::Input x) const { return 2 * x[i]; }
  void enqueue(kiln::CudaStream stream, kiln::Output y, kiln::Input x) const;
};

__global__ void twice_kernel(float factor, kiln::Output y, kiln::Input x) {
  kiln::kernels::store_as(y.dtype, y.data, threadIdx.x, factor * x[threadIdx.x]);
}

void Twice::enqueue(kiln::CudaStream stream, kiln::Output y, kiln::Input x) const {
  if (written > 0) kiln::kernels::launch(twice_kernel, {dim3(1), dim3(written)}, stream, factor, y, x);
}

}  // namespace

kiln::Tensor twice(kiln::Tensor x, int written, float factor) {
  return kiln::custom_op(Twice{written, factor}, x.shape(), x);
}
