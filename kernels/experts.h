// Each sample's own blend of several experts' outputs. x is [batch, pixels, experts, channels], `shares`
// [batch, experts] and y [batch, pixels, channels]. Storage is `dtype`, arithmetic fp32.
#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

struct ExpertShape {
  DType dtype;
  int64_t batch;
  int pixels;
  int experts;
  int channels;

  KILN_HOST_DEVICE int64_t in_y(int64_t image, int pixel) const {
    return (image * pixels + pixel) * channels;
  }
  KILN_HOST_DEVICE int64_t in_x(int64_t image, int pixel, int expert) const {
    return in_y(image, pixel) * experts + expert * channels;
  }
};

/// y[n, p, c] = the sum over e of shares[n, e] * x[n, p, e, c].
struct MixExperts {
  static constexpr const char* kName = "mix_experts";
  ExpertShape shape;
  const void* x;
  const void* shares;
  void* y;
};

/// Both gradients in one pass over x, which dx may alias.
struct MixExpertsGradient {
  static constexpr const char* kName = "mix_experts_gradient";
  ExpertShape shape;
  const void* x;
  const void* shares;
  const void* dy;
  void* dx;
  void* d_shares;
};

void run(const MixExperts& kernel);
void run(const MixExpertsGradient& kernel);

void enqueue(const MixExperts& kernel, CudaStream stream);
void enqueue(const MixExpertsGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
