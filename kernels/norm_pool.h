// Batch norm, an activation and a max pool in one pass each way, as a ResNet's stem has them. The full-size
// activation and its gradient never reach memory. Byte counts are per element of x, for 16-bit storage and
// a stride of 2.
#pragma once

#include "kernels/pool.h"

namespace kiln::kernels {

/// y = max_pool(activate(x * scale + shift)). For backward, `winners` gets each maximum's place in its window
/// and `chosen` the x that it came from. No other x has a gradient, so ChannelGradientSums can run on
/// `chosen`, at the pooled size. Bytes: 3.25, where separate kernels move 6.75.
struct NormPool {
  static constexpr const char* kName = "norm_pool";
  PoolShape shape;
  float slope = kNoActivation;
  const void* x;
  const float* scale;
  const float* shift;
  void* y;
  uint8_t* winners;
  void* chosen;
};

/// BatchNormGradient, with a pixel's g gathered from the windows that it won. dx may alias x. Bytes: 4.75,
/// where separate kernels move 8.75.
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

void enqueue(const NormPool& kernel, CudaStream stream);
void enqueue(const NormPoolGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
