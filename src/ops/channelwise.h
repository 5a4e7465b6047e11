// What batch norm's forward pass, its gradient rules and the passes that rearrange it have in common.
#pragma once

#include "graph/passes.h"
#include "kernels/channel_totals.h"
#include "kernels/norm_pool.h"
#include "ops/internal.h"

namespace kiln {

inline kernels::ChannelMatrix matrix_of(Tensor x) {
  return {x.dtype(), elements(x.shape()) / x.channels(), x.channels()};
}

inline TensorType per_channel(const kernels::ChannelMatrix& matrix) {
  return {DType::fp32, {matrix.channels}};
}

inline TensorType partials_of(const kernels::ChannelMatrix& matrix) {
  return {DType::fp32, {matrix.partial_count()}};
}

/// The node that a batch norm's scale comes from, which knows all of its other vectors.
inline Call<kernels::BatchNormCoefficients> norm_of(Tensor scale) {
  return Call<kernels::BatchNormCoefficients>(*producer_of(scale));
}

void add_bias_backward(Call<kernels::ChannelAffine> forward, Gradients& gradients);
void batch_norm_backward(Call<kernels::ChannelAffine> forward, Gradients& gradients);
void norm_pool_backward(Call<kernels::NormPool> forward, Gradients& gradients);

}  // namespace kiln
