#include "kernels/pointwise.cuh"

namespace kiln::kernels {
namespace {

struct NoFunctor {
  __device__ float operator()(float x) const { return x; }
  __device__ float derivative(float /*x*/) const { return 1; }
};

}  // namespace

void enqueue(const Pointwise& kernel, CudaStream stream) {
  (kernel.own.name != nullptr ? kernel.own.on_gpu : interpreter::enqueue_with<NoFunctor>)(kernel, stream);
}

}  // namespace kiln::kernels
