// Layer norm over the channels of each row, with the bias before it. A row's statistics cost less to take
// again than to store.
#pragma once

#include "kernels/channelwise.h"

namespace kiln::kernels {

/// Whether these kernels take rows of this length.
constexpr bool suits_layer_norm(int channels) { return channels % 8 == 0 && channels <= 2048; }

/// y = n * gamma + beta, where n is x + bias less its row's mean, over sqrt(the row's variance + epsilon).
/// The bias may be left out, and y may alias x.
struct LayerNorm {
  static constexpr const char* kName = "layer_norm";
  ChannelMatrix matrix;
  float epsilon;
  const void* x;
  const float* bias;
  const float* gamma;
  const float* beta;
  void* y;
};

/// dx may alias dy or x. The other three results are partial sums, [row_groups][channels], and may be left
/// out.
struct LayerNormGradient {
  static constexpr const char* kName = "layer_norm_gradient";
  ChannelMatrix matrix;
  float epsilon;
  const void* x;
  const float* bias;
  const float* gamma;
  const void* dy;
  void* dx;
  float* d_bias;
  float* d_gamma;
  float* d_beta;
};

void run(const LayerNorm& kernel);
void run(const LayerNormGradient& kernel);

void enqueue(const LayerNorm& kernel, CudaStream stream);
void enqueue(const LayerNormGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
