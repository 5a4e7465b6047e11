// The passes over activations that batch norm and biases are made of, fused with the residual add and the
// activation f. An NHWC tensor is a matrix of N*H*W rows; per-channel vectors and all arithmetic are fp32.
//
// Sums take two stages in a fixed order, so results repeat bit for bit: these kernels leave `partials`, and
// those of channel_totals.h add them up. Tensors are aligned to 16 bytes.
#pragma once

#include <algorithm>

#include "kernels/activation.h"
#include "kernels/divisor.h"

namespace kiln::kernels {

struct ChannelMatrix {
  DType dtype;
  int64_t rows;
  int channels;
  int groups = 0;  ///< The row groups, where a kernel has split the rows in a way of its own.

  static constexpr int kThreads = 256;
  static constexpr int kMaxColumns = 32;

  constexpr int width() const { return vector_width(dtype, channels); }
  /// A block spans up to a warp's width of vectors, and as many rows as its threads then allow.
  constexpr int block_columns() const { return std::min(channels / width(), kMaxColumns); }
  constexpr int block_rows() const { return kThreads / block_columns(); }
  constexpr int column_tiles() const {
    return static_cast<int>(ceil_div(channels / width(), block_columns()));
  }

  /// How many groups the rows are split into, each leaving a partial sum. It depends on the shape alone,
  /// so every card rounds alike. 792 blocks are whole waves on an H100 at 2, 3 or 6 blocks an SM.
  constexpr int row_groups() const {
    constexpr int kBlocks = 792;
    constexpr int kMinRowsPerThread = 8;
    if (groups > 0) return groups;
    return static_cast<int>(
        std::min(ceil_div(rows, kMinRowsPerThread * block_rows()), ceil_div(kBlocks, column_tiles())));
  }

  /// `partials` is [row_groups][2][channels].
  constexpr int64_t partial_count() const { return int64_t{2} * row_groups() * channels; }
  /// One bit an element, in a byte for each vector. Their order is each back end's own business.
  constexpr int64_t mask_bytes() const { return rows * channels / width(); }
};

/// Forward and backward must round this alike, or they would disagree on a sign.
KILN_HOST_DEVICE inline float scale_shift(float x, float scale, float shift) { return fmaf(x, scale, shift); }

KILN_HOST_DEVICE inline float batch_norm_dx(float g, float x, float mean, float scale, float g_mean,
                                            float x_weight) {
  return scale * (g - g_mean - (x - mean) * x_weight);
}

/// Partial sums of d and d * d, where d = x - pivot and the pivot is the first row.
struct ChannelMoments {
  static constexpr const char* kName = "channel_moments";
  ChannelMatrix matrix;
  const void* x;
  float* pivot;
  float* partials;
};

/// y = a + centring, and partial sums of y as it is stored; the second sums are 0. a is x, or if there is a
/// scale and a shift, relu(x * scale + shift). y may alias x.
struct CentreChannels {
  static constexpr const char* kName = "centre_channels";
  ChannelMatrix matrix;
  const void* x;
  const float* scale;
  const float* shift;
  const float* centring;
  void* y;
  float* partials;

  KILN_HOST_DEVICE Rectifier activation() const { return {scale != nullptr ? 0.0F : 1.0F}; }
};

/// y = f(z), for z = x * scale + shift + residual * residual_scale + residual_shift. The last two are a
/// shortcut's own batch norm. Only x and y are required, and y may alias x or `residual`. For backward, a
/// rectifier can leave the `mask` z > 0, and any other activation its `derivatives` f'(z).
struct ChannelAffine {
  static constexpr const char* kName = "channel_affine";
  ChannelMatrix matrix;
  Activation activation;
  const void* x;
  const float* scale;
  const float* shift;
  const void* residual;
  const float* residual_scale;
  const float* residual_shift;
  void* y;
  uint8_t* mask;
  void* derivatives;
};

/// The first pass of ChannelAffine's gradient: g = (dy + dy2) * f'(z), and partial sums of g and
/// g * (x - mean). With neither `mask` nor `derivatives`, z is x * scale + shift. Only dy and `partials` are
/// required: a bias needs no x, and g is stored if asked for. g may alias dy.
struct ChannelGradientSums {
  static constexpr const char* kName = "channel_gradient_sums";
  ChannelMatrix matrix;
  Activation activation;
  const void* dy;
  const void* dy2;
  const uint8_t* mask;
  const void* derivatives;
  const void* x;
  const float* mean;
  const float* scale;
  const float* shift;
  void* g;
  float* partials;
};

/// The second pass: dx = batch_norm_dx(g, ...), for g = dy * f'(x * scale + shift). If dy is g already, there
/// is no activation. Every operand is required, and dx may alias dy or x.
struct BatchNormGradient {
  static constexpr const char* kName = "batch_norm_gradient";
  ChannelMatrix matrix;
  Activation activation;
  const void* dy;
  const void* x;
  const float* mean;
  const float* scale;
  const float* shift;
  const float* corrections;  ///< [2][channels]: g_mean, then x_weight.
  void* dx;
};

/// The pixels that a strided 1x1 convolution reads. Its data gradient is zero at all the others.
struct Subsampling {
  Divisor stride;
  Divisor height;
  Divisor width;

  KILN_HOST_DEVICE bool skips() const { return stride.value() > 1; }
  /// How many of so many rows or columns it keeps.
  KILN_HOST_DEVICE unsigned kept(Divisor extent) const {
    return (extent.value() + stride.value() - 1) / stride;
  }

  /// A pixel's row in the matrix of those pixels alone, or -1.
  KILN_HOST_DEVICE int row_of(unsigned pixel) const {
    const unsigned x = pixel % width;
    const unsigned y = pixel / width % height;
    const unsigned line = pixel / width / height * kept(height) + y / stride;
    return x % stride == 0 && y % stride == 0 ? static_cast<int>(line * kept(width) + x / stride) : -1;
  }

  auto operator<=>(const Subsampling&) const = default;
};

/// ChannelGradientSums, for the two tails that a shortcut with a convolution touches. In its own block the
/// shortcut's batch norm shares g, and gets `partials2` from `x2` and `mean2`. In the block before, dy2 is
/// its data gradient, and holds only the pixels of `sampled`. Either part may be left out, and so may x.
/// An activation needs its `mask` or its `derivatives`. g may alias dy.
struct ShortcutGradientSums {
  static constexpr const char* kName = "shortcut_gradient_sums";
  ChannelMatrix matrix;
  Activation activation;
  Subsampling sampled;
  const void* dy;
  const void* dy2;
  const uint8_t* mask;
  const void* derivatives;
  const void* x;
  const float* mean;
  const void* x2;
  const float* mean2;
  void* g;
  float* partials;
  float* partials2;
};

/// BatchNormGradient for two batch norms that share g. Each dx may alias its x.
struct PairedNormGradient {
  static constexpr const char* kName = "paired_norm_gradient";
  ChannelMatrix matrix;
  const void* g;
  const void* x;
  const float* mean;
  const float* scale;
  const float* corrections;
  const void* x2;
  const float* mean2;
  const float* scale2;
  const float* corrections2;
  void* dx;
  void* dx2;
};

void run(const ChannelMoments& kernel);
void run(const CentreChannels& kernel);
void run(const ChannelAffine& kernel);
void run(const ChannelGradientSums& kernel);
void run(const BatchNormGradient& kernel);
void run(const ShortcutGradientSums& kernel);
void run(const PairedNormGradient& kernel);

void enqueue(const ChannelMoments& kernel, CudaStream stream);
void enqueue(const CentreChannels& kernel, CudaStream stream);
void enqueue(const ChannelAffine& kernel, CudaStream stream);
void enqueue(const ChannelGradientSums& kernel, CudaStream stream);
void enqueue(const BatchNormGradient& kernel, CudaStream stream);
void enqueue(const ShortcutGradientSums& kernel, CudaStream stream);
void enqueue(const PairedNormGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
