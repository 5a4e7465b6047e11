// A 1x1 convolution of little depth, and the pass of channelwise.h that reads its result, as one kernel. The
// result never reaches memory. Such a product has so little arithmetic that it is bound by memory too.
#pragma once

#include "kernels/channelwise.h"
#include "kernels/gate.h"
#include "kernels/library.h"

namespace kiln::kernels {

/// All that the choice between one of these kernels and the launches that it replaces depends on.
struct ProductProblem {
  ConvPass pass;    ///< Forward for a ProductAffine, and the data gradient for a ProductSums.
  ConvShape shape;  ///< Of the convolution, or the first of two.
  Activation activation;
  int depth2 = 0;
  bool adds = false;    ///< Whether a stored tensor is added: the residual, or dy2.
  bool weighs = false;  ///< Whether the sums have an x.
  Subsampling sampled = {};
  bool pools = false;  ///< Whether it is a ProductImageSums, which is forward too.

  bool is_forward() const { return pass == ConvPass::forward; }
  int depth() const { return static_cast<int>(is_forward() ? shape.in_channels : shape.out_channels); }
  ChannelMatrix result() const {
    return {shape.dtype, shape.in_pixels(),
            static_cast<int>(is_forward() ? shape.out_channels : shape.in_channels)};
  }

  bool narrows() const { return depth() > result().channels; }
  /// With more than 256 channels on both sides a product is bound by arithmetic, where the libraries are
  /// better. One that narrows saves little, unless it ends a residual branch. A second product may be as deep
  /// as a Gram tail is wide.
  bool is_narrow() const {
    if (narrows())
      return is_forward() && adds && result().channels <= 256 && depth() <= 4 * result().channels;
    return depth() <= 256 && depth2 <= 8 * depth();
  }
};

inline double product_flops(const ChannelMatrix& result, int depth) {
  return 2.0 * static_cast<double>(result.rows) * result.channels * depth;
}

/// A ChannelAffine whose x is left[rows, depth] * filter[channels, depth]'. With a
/// `depth2`, its residual is a second such product.
struct ProductAffine {
  static constexpr const char* kName = "product_affine";
  int depth;
  int depth2 = 0;
  const void* left;
  const void* filter;
  const void* left2;
  const void* filter2;
  ChannelAffine pass;

  double flops() const { return product_flops(pass.matrix, depth + depth2); }
};

/// A ShortcutGradientSums with an activation and no x2, whose dy is left[rows, depth] * filter[depth,
/// channels]: the data gradient of the convolution that read the tail. g may alias a dy2 that is not sampled.
struct ProductSums {
  static constexpr const char* kName = "product_sums";
  int depth;
  const void* left;
  const void* filter;
  ShortcutGradientSums pass;

  double flops() const { return product_flops(pass.matrix, depth); }
};

/// x = left * filter', and the ImageSums of it. The pass's own x is left out. Only a GPU has this.
struct ProductImageSums {
  static constexpr const char* kName = "product_image_sums";
  int depth;
  const void* left;
  const void* filter;
  void* x;
  ImageSums pass;

  double flops() const { return pass.matrices.images * product_flops(pass.matrices.each, depth); }
};

/// Whether `enqueue` takes it, on sm_80 or later.
inline bool suits_tensor_cores(const ProductProblem& problem) {
  const ConvShape& shape = problem.shape;
  return shape.dtype != DType::fp32 && (shape.in_channels | shape.out_channels | problem.depth2) % 8 == 0;
}

// On the CPU they need scratch memory, so that device prepares them as it does convolutions.
void enqueue(const ProductAffine& kernel, CudaStream stream);
void enqueue(const ProductSums& kernel, CudaStream stream);
void enqueue(const ProductImageSums& kernel, CudaStream stream);

}  // namespace kiln::kernels
