// Batch norm, an activation and a max pool in one pass each way, as a ResNet's stem has them. The full-size
// activation and its gradient never reach memory.
#pragma once

#include "kernels/activation.h"
#include "kernels/pool.h"

namespace kiln::kernels {

/// y = max_pool(f(x * scale + shift)). For backward, `winners` gets each maximum's place in its window, of at
/// most 256, and `chosen` the x that it came from; both are given or neither. No other x has a gradient, so
/// ChannelGradientSums can run on `chosen`, at the pooled size.
struct NormPool {
  static constexpr const char* kName = "norm_pool";
  PoolShape shape;
  Activation activation;
  const void* x;
  const float* scale;
  const float* shift;
  void* y;
  uint8_t* winners;
  void* chosen;
};

/// BatchNormGradient, with a pixel's g gathered from the windows that it won. dx may alias x.
struct NormPoolGradient {
  static constexpr const char* kName = "norm_pool_gradient";
  PoolShape shape;
  const void* g;
  const uint8_t* winners;
  const void* x;
  const float* mean;
  const float* scale;
  const float* corrections;
  void* dx;
};

void run(const NormPool& kernel);
void run(const NormPoolGradient& kernel);

void enqueue(const NormPool& kernel, CudaStream stream);
void enqueue(const NormPoolGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
