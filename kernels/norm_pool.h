// Batch norm, an activation and a max pool in one pass each way, as a ResNet's stem has them. The full-size
// activation and its gradient never reach memory. Byte counts are per element of x, for 16-bit storage and
// a stride of 2.
#pragma once

#include "kernels/activation.h"
#include "kernels/pool.h"

namespace kiln::kernels {

/// Forward.
///
/// Computes  y = max_pool(f(x * scale + shift)). For backward, `winners` gets each maximum's place in its
///           window and `chosen` the x that it came from. No other x has a gradient, so ChannelGradientSums
///           can run on `chosen`, at the pooled size.
/// Bytes     2 read + 1.25 written (y, chosen, winners), where separate kernels move 6.75.
/// Launch    256 threads a block, a thread for each vector of y. Overlapping windows meet in the cache.
/// Requires  At most 256 places in a window. `winners` and `chosen` are given or left out together.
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

/// BatchNormGradient, behind the pool.
///
/// Computes  dx = scale * (G - g_mean - (x - mean) * x_weight), where a pixel's G is the sum of g over the
///           windows that it won. g is the pooled gradient, already taken back through the activation.
/// Bytes     2.75 read (x, g, winners) + 2 written, where separate kernels move 8.75.
/// Launch    256 threads a block, a thread for each vector of dx. It gathers from the windows over its pixel,
///           so there are no atomics and nothing to clear first.
/// Requires  Every operand. dx may alias x.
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
