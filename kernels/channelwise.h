// The passes over activations that batch norm and biases are made of, fused with the residual add and the
// activation. An NHWC tensor is a matrix of N*H*W rows; per-channel vectors and all arithmetic are fp32.
//
// Sums take two stages in a fixed order, so results repeat bit for bit: these kernels leave `partials`, and
// those of channel_totals.h add them up. Byte counts below are per element, for 16-bit storage.
#pragma once

#include <algorithm>

#include "kernels/common.h"

namespace kiln::kernels {

struct ChannelMatrix {
  DType dtype;
  int64_t rows;
  int channels;

  static constexpr int kThreads = 256;

  constexpr int width() const { return vector_width(dtype, channels); }
  /// A block spans up to a warp's width of vectors, and as many rows as its threads then allow.
  constexpr int block_columns() const { return std::min(channels / width(), 32); }
  constexpr int block_rows() const { return kThreads / block_columns(); }
  constexpr int column_tiles() const {
    return static_cast<int>(ceil_div(channels / width(), block_columns()));
  }

  /// How many groups the rows are split into, each leaving a partial sum. It depends on the shape alone,
  /// so every card rounds alike. 792 blocks are whole waves on an H100 at 2, 3 or 6 blocks an SM.
  constexpr int row_groups() const {
    constexpr int kBlocks = 792;
    constexpr int kMinRowsPerThread = 8;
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

/// Partial sums of d and d * d, where d = x - pivot and the pivot is the first row. Measuring from a value
/// of the data keeps the variance from cancelling when the mean is large. Bytes: 2.
struct ChannelMoments {
  static constexpr const char* kName = "channel_moments";
  ChannelMatrix matrix;
  const void* x;
  float* pivot;
  float* partials;
};

/// y = activate(x * scale + shift + residual), and the mask y > 0. `scale`, `residual` and `mask` may be
/// left out, and y may alias either input. Bytes: 4, or 6.125 as the tail of a residual block, where
/// separate BN, add and ReLU kernels move 14. A shortcut's own batch norm comes at no further cost, as
/// `residual_scale` and `residual_shift`.
struct ChannelAffine {
  static constexpr const char* kName = "channel_affine";
  ChannelMatrix matrix;
  float slope = kNoActivation;
  const void* x;
  const float* scale;
  const float* shift;
  const void* residual;
  const float* residual_scale;
  const float* residual_shift;
  void* y;
  uint8_t* mask;
};

/// The first pass of ChannelAffine's gradient. Forms g, the gradient ahead of the activation, from
/// dy + dy2, and leaves partial sums of g and g * (x - mean). The activation's signs come from `mask`, or
/// are computed again from x if there is none. A bias needs no x. g is stored if asked for, and may alias dy.
/// Bytes: 4, or 8.125 with dy2, mask and g.
struct ChannelGradientSums {
  static constexpr const char* kName = "channel_gradient_sums";
  ChannelMatrix matrix;
  float slope = kNoActivation;
  const void* dy;
  const void* dy2;
  const uint8_t* mask;
  const void* x;
  const float* mean;
  const float* scale;
  const float* shift;
  void* g;
  float* partials;
};

/// The second pass: dx = batch_norm_dx(g, ...), with g formed from dy and the signs computed again from x.
/// dx may alias either input. Bytes: 6.
struct BatchNormGradient {
  static constexpr const char* kName = "batch_norm_gradient";
  ChannelMatrix matrix;
  float slope = kNoActivation;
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
  unsigned stride = 1;
  unsigned height = 1;
  unsigned width = 1;

  /// A pixel's row in the matrix of those pixels alone, or -1.
  KILN_HOST_DEVICE int64_t row_of(unsigned pixel) const {
    const unsigned x = pixel % width;
    const unsigned y = pixel / width % height;
    if (x % stride != 0 || y % stride != 0) return -1;
    const unsigned line = pixel / width / height * ((height + stride - 1) / stride) + y / stride;
    return line * ((width + stride - 1) / stride) + x / stride;
  }
};

/// ChannelGradientSums, for the two tails that a shortcut with a convolution touches. In its own block the
/// shortcut's batch norm shares g, and gets `partials2` from `x2` and `mean2`. In the block before, dy2 is
/// its data gradient, and holds only the pixels of `sampled`. Either part may be left out, and so may `mask`
/// if there is no activation. Bytes: 10.125 for the first, and 6.625 for the second at stride 2.
struct ShortcutGradientSums {
  static constexpr const char* kName = "shortcut_gradient_sums";
  ChannelMatrix matrix;
  float slope = kNoActivation;
  Subsampling sampled;
  const void* dy;
  const void* dy2;
  const uint8_t* mask;
  const void* x;
  const float* mean;
  const void* x2;
  const float* mean2;
  void* g;
  float* partials;
  float* partials2;
};

/// BatchNormGradient for two batch norms that share g. Each dx may alias its x. Bytes: 10, against 12.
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

void enqueue(const ChannelMoments& kernel, CudaStream stream);
void enqueue(const ChannelAffine& kernel, CudaStream stream);
void enqueue(const ChannelGradientSums& kernel, CudaStream stream);
void enqueue(const BatchNormGradient& kernel, CudaStream stream);
void enqueue(const ShortcutGradientSums& kernel, CudaStream stream);
void enqueue(const PairedNormGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
