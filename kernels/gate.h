// A gate is a factor for each channel of each image. Squeeze-excite and global response norm compute theirs
// from the image's sums, and drop path draws it. These passes apply one together with the batch norm or bias
// before it and the tail after it, so a = inner(x * scale + shift) is never stored.
//
// What is "by part" is fp32, [images][parts][channels]. The channels are a multiple of 8.
#pragma once

#include "kernels/channelwise.h"

namespace kiln::kernels {

struct ImageMatrices {
  int images;
  ChannelMatrix each;  ///< Its row groups are the image's parts.

  static ImageMatrices of(DType dtype, int images, int64_t pixels, int channels) {
    constexpr int64_t kBlocks = 6 * 132;
    constexpr int64_t kLeastPixels = 256;
    ChannelMatrix each{dtype, pixels, channels};
    each.groups = static_cast<int>(std::clamp<int64_t>(
        pixels / kLeastPixels, 1, ceil_div(kBlocks, int64_t{images} * each.column_tiles())));
    return {images, each};
  }

  constexpr int parts() const { return each.groups; }
};

/// The sums of a, or of its `squares`, by part. The scale may be left out.
struct ImageSums {
  static constexpr const char* kName = "image_sums";
  ImageMatrices matrices;
  Activation inner;
  bool squares = false;
  const void* x;
  const float* scale;
  const float* shift;
  float* sums;
};

/// y = outer(u), for u = a * gate + offset + residual. The gate is [images][channels], and the offset has a
/// value a channel. The scale, the offset and the residual may be left out. y may alias x.
struct GateImages {
  static constexpr const char* kName = "gate_images";
  ImageMatrices matrices;
  Activation inner;
  Activation outer;
  const void* x;
  const float* scale;
  const float* shift;
  const float* gate;
  const float* offset;
  const void* residual;
  void* y;
};

/// The first pass of the gradient of those two. It has g = (dy + dy2) * outer'(u).
///
/// The gradient of inner's input is (g * gate + d_sums * p) * inner', where p is 1, or 2a for sums of
/// `squares`. A batch norm needs two sums of that, but d_sums is not known until d_gate has gone back through
/// whatever made the gate. So the sums of its two terms are left apart, without their factors.
/// Any operand may be left out that the results asked for do not depend on. g may alias dy.
struct GateSums {
  static constexpr const char* kName = "gate_sums";
  ImageMatrices matrices;
  Activation inner;
  Activation outer;
  bool squares = false;
  const void* x;
  const float* scale;
  const float* shift;
  const float* mean;
  const float* gate;
  const float* offset;
  const void* residual;
  const void* dy;
  const void* dy2;
  void* g;
  float* d_gate;    ///< The sums of g * a, by part.
  float* d_offset;  ///< Of g.
  float* direct;    ///< [images][parts][2][channels]: of g * inner', and of that times x - mean.
  float* pooled;    ///< The same of p * inner'.
};

/// The second pass: that gradient, through batch_norm_dx if there are `corrections`. d_sums is by part. It
/// may be left out, and so may g, and x where nothing depends on it. dx may alias x or g.
struct GateGradient {
  static constexpr const char* kName = "gate_gradient";
  ImageMatrices matrices;
  Activation inner;
  bool squares = false;
  const void* x;
  const float* scale;
  const float* shift;
  const float* mean;
  const float* corrections;
  const float* gate;
  const float* d_sums;
  const void* g;
  void* dx;
};

/// The p above, as a line in a, which costs less than a choice.
struct PoolingSlope {
  KILN_HOST_DEVICE explicit PoolingSlope(bool squares) : rise(squares ? 2 : 0), base(squares ? 0 : 1) {}
  KILN_HOST_DEVICE float operator()(float a) const { return rise * a + base; }

  float rise, base;
};

void run(const ImageSums& kernel);
void run(const GateImages& kernel);
void run(const GateSums& kernel);
void run(const GateGradient& kernel);

void enqueue(const ImageSums& kernel, CudaStream stream);
void enqueue(const GateImages& kernel, CudaStream stream);
void enqueue(const GateSums& kernel, CudaStream stream);
void enqueue(const GateGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
