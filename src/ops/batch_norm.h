// Batch norm and biases: a scale and a shift for each channel.
//
// Batch norm's gradient takes two passes over the activations: one for two sums a channel, and one for dx.
#pragma once

#include "kernels/channel_totals.h"
#include "ops/internal.h"

namespace kiln::ops {

inline TensorType per_channel(Tensor x) { return {DType::fp32, {x.channels()}}; }

inline kernels::ChannelMatrix matrix_of(Tensor x) {
  return {x.dtype(), elements(x.shape()) / x.channels(), x.channels()};
}

/// A tensor for the partial sums of a pass over `x`.
inline Tensor partials_for(Tensor x) {
  return x.graph().temporary({DType::fp32, {matrix_of(x).partial_count()}});
}

/// Rejects anything but a floating [batch, ..., channels], and fp32 vectors of a value for each channel.
void check_vectors(const char* op, Tensor x, std::initializer_list<Tensor> vectors);

/// x * scale + shift, and what the gradient needs to know of where those came from. A bias has no scale.
struct Affine {
  Tensor x, scale, shift;
  Tensor gamma, beta, mean, inverse_deviation;
  double count = 0;  ///< The values that each statistic was measured on; 0 for the running ones.

  bool is_norm() const { return bool(scale); }
  Tensors tensors() const { return {x, scale, shift, gamma, beta, mean, inverse_deviation}; }

  /// Adds the gradients of gamma and beta, or of the bias, from the `partials` of a pass over a tensor like
  /// `summed`. For a batch norm, returns the corrections that dx needs.
  Tensor finish_sums(const kernels::ChannelMatrix& summed, Tensor partials, Gradients& gradients) const;
  Tensor finish_sums(Tensor summed, Tensor partials, Gradients& gradients) const {
    return finish_sums(matrix_of(summed), partials, gradients);
  }
  /// Adds the gradient of x, given that of the result once `activation`'s has been applied to `g`.
  void add_dx(Tensor g, Activation activation, Tensor corrections, Gradients& gradients) const;
};

/// Batch norm's vectors, from the batch's statistics or the running ones. The ChannelAffine that applies them
/// has the gradient of the two together.
struct NormStatistics {
  static constexpr const char* kName = "norm_statistics";
  Affine norm;
  Tensor running_mean, running_var;  ///< Left out when it measures the batch.
  Tensor unbiased_var;
  Tensor moments;  ///< x's kernels::RawMoments on this rank, if a rewrite has them without reading x.
  Tensor offset, offset_shift, relu_centring;  ///< For rewrites too: see kernels::BatchNormCoefficients.
  Tensor partials, pivot;  ///< As kernels::ChannelMoments leaves them, if whatever writes x does so too.

  Tensors inputs() const {
    return {norm.count > 0 && !moments && !partials ? norm.x : moments,
            partials,
            pivot,
            norm.gamma,
            norm.beta,
            running_mean,
            running_var,
            offset};
  }
  Tensors outputs() const {
    return {norm.scale,   norm.shift,   norm.mean,    norm.inverse_deviation,
            unbiased_var, offset_shift, relu_centring};
  }
  void lower() const;
};

struct ChannelAffine {
  Affine affine;
  Tensor y;

  std::string name() const { return affine.is_norm() ? "batch_norm" : "bias"; }
  Tensors inputs() const { return affine.tensors(); }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

}  // namespace kiln::ops
