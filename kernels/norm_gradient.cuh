#pragma once

#include "kernels/channelwise.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {

/// batch_norm_dx for one vector of channels, whose coefficients it keeps in registers.
template <int Width>
struct NormGradient {
  Pack<float, Width> mean, scale, g_mean, x_weight;

  __device__ NormGradient(const float* means, const float* scales, const float* corrections, int channels,
                          int channel)
      : mean(load<float, Width>(means, channel)),
        scale(load<float, Width>(scales, channel)),
        g_mean(load<float, Width>(corrections, channel)),
        x_weight(load<float, Width>(corrections, channels + channel)) {}

  __device__ float operator()(int i, float g, float x) const {
    return batch_norm_dx(g, x, mean[i], scale[i], g_mean[i], x_weight[i]);
  }
};

}  // namespace kiln::kernels
