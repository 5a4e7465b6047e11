// The passes over activations that batch norm and biases are made of, fused with the residual add and the
// activation. An NHWC tensor is a matrix of N*H*W rows; per-channel vectors and all arithmetic are fp32.
//
// Sums take two stages in a fixed order, so results repeat bit for bit: these kernels leave `partials`, and
// those of channel_totals.h add them up. Byte counts below are per element, for 16-bit storage.
// Every kernel here is bound by memory.
//
// They share one launch, "down the rows" (channel_rows.cuh): a block is up to 32 vectors of channels across
// and 256 threads in all, and the grid is row_groups() by as many blocks as span a row. A thread keeps one
// vector's coefficients and sums in registers, and strides down the rows. Tensors are aligned to 16 bytes.
#pragma once

#include <algorithm>

#include "kernels/activation.h"

namespace kiln::kernels {

struct ChannelMatrix {
  DType dtype;
  int64_t rows;
  int channels;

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

/// The first pass of batch norm: what the mean and the variance are made from.
///
/// Computes  pivot[c] = x[0, c], and partial sums over the rows of d and d * d, for d = x - pivot. Measuring
///           from a value of the data keeps the variance from cancelling when the mean is large.
/// Bytes     2 read.
/// Launch    Down the rows, four in flight. A block then adds up its threads' sums in shared memory.
/// Requires  At least one row.
struct ChannelMoments {
  static constexpr const char* kName = "channel_moments";
  ChannelMatrix matrix;
  const void* x;
  float* pivot;
  float* partials;
};

/// Batch norm's second pass, or a bias, with the residual add and the activation that follow.
///
/// Computes  y = f(z), for z = x * scale + shift + residual * residual_scale + residual_shift. The last two
///           are a shortcut's own batch norm. For backward, the `mask` z > 0 or the `derivatives` f'(z).
/// Bytes     2 read + 2 written. The tail of a residual block moves 6.125 with a mask and 8 with derivatives,
///           where separate batch norm, add and activation kernels move 14.
/// Launch    Down the rows, four in flight under a rectifier and two otherwise. A thread's vector is a whole
///           byte of the mask, so no atomics are needed.
/// Requires  Only x and y; y may alias x or `residual`. A `mask` only for a rectifier, and `derivatives` only
///           for another activation.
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

/// The first pass of ChannelAffine's gradient: back through the activation, and the sums for gamma and beta.
///
/// Computes  g = (dy + dy2) * f'(z), and partial sums of g and g * (x - mean). f'(z) comes from `mask` or
///           `derivatives` if forward left one, and otherwise from z = x * scale + shift.
/// Bytes     4 read (dy, x). With dy2 and g, 8.125 with a mask and 10 with derivatives.
/// Launch    Down the rows, two in flight. A block then adds up its threads' sums in shared memory.
/// Requires  Only dy and `partials`: a bias needs no x, and g is stored if asked for. g may alias dy.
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

/// The second pass of batch norm's gradient.
///
/// Computes  dx = scale * (g - g_mean - (x - mean) * x_weight), for g = dy * f'(x * scale + shift). Forming g
///           again here spares the first pass from storing it.
/// Bytes     4 read + 2 written.
/// Launch    Down the rows, two in flight.
/// Requires  Every operand, and no activation if dy is g already. dx may alias dy or x.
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

/// ChannelGradientSums, for the two tails that a shortcut with a convolution touches.
///
/// Computes  g = (dy + dy2) * f'(z), and `partials` of g and g * (x - mean). In the shortcut's own block, its
///           batch norm shares g, and gets `partials2` from x2 and mean2. In the block before, dy2 is the
///           shortcut's data gradient, and holds only the pixels of `sampled`.
/// Bytes     10.125 in the first case, and 6.625 in the second at stride 2. Derivatives add 1.875 to either.
/// Launch    Down the rows, two in flight. A block then adds up each pair of sums in shared memory, in turn.
/// Requires  The `mask` or the `derivatives` of the activation, if there is one. Either case's operands may
/// be
///           left out. Fewer than 2^32 elements if `sampled` has a stride. g may alias dy.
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

/// BatchNormGradient for two batch norms whose results were added, and which therefore share g.
///
/// Computes  dx = scale * (g - g_mean - (x - mean) * x_weight), and dx2 likewise from the second set.
/// Bytes     6 read + 4 written, where two kernels move 12.
/// Launch    Down the rows, two in flight.
/// Requires  Every operand. Each dx may alias its x.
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
