// A depthwise convolution, with the passes on either side of it. It has so little arithmetic that those
// passes would cost more than it does. Storage is `dtype`, and arithmetic fp32.
#pragma once

#include <optional>

#include "kernels/channelwise.h"
#include "kernels/library.h"

namespace kiln::kernels {

/// Whether these kernels take it: a filter for each channel, of 3x3, 5x5 or 7x7, at a stride of 1 or 2.
inline bool suits_depthwise(const ConvShape& s) {
  const int64_t size = s.filter_height;
  return s.groups == s.in_channels && s.out_channels == s.in_channels && s.in_channels % 8 == 0 &&
         s.filter_width == size && (size == 3 || size == 5 || size == 7) &&
         (s.stride == 1 || s.stride == 2) && s.dilation == 1 && s.batch <= kMaxGridSide &&
         s.in_channels <= kMaxGridSide;
}

struct DepthwiseShape {
  /// Both back ends take so many channels at a time: a cache line of fp32, and a sector of 16-bit values.
  static constexpr int kSlice = 16;

  DType dtype;
  int batch, height, width, channels;
  int out_height, out_width;
  int size, stride;
  int top, left;  ///< The padding. That of the other two sides shows in the size of the result.
  /// Sums are left for each part of each group of images. These depend on the shape alone.
  int image_groups, parts;

  /// With `by_image`, each image is a group of its own.
  static DepthwiseShape of(const ConvShape& s, bool by_image = false) {
    constexpr int64_t kBlocks = 8 * 132;   // As many as an H100 holds.
    constexpr int64_t kLeastPixels = 256;  // Or the partial sums would rival the tensors in size.
    const int64_t groups = std::clamp<int64_t>(s.out_pixels() / kLeastPixels, 1,
                                               ceil_div(kBlocks, ceil_div(s.in_channels, kSlice)));
    const int64_t image_groups = by_image ? s.batch : std::min(groups, s.batch);
    const auto whole = [](int64_t value) { return static_cast<int>(value); };
    return {s.dtype,
            whole(s.batch),
            whole(s.height),
            whole(s.width),
            whole(s.in_channels),
            whole(s.out_height()),
            whole(s.out_width()),
            whole(s.filter_height),
            s.stride.height,
            s.padding.top,
            s.padding.left,
            whole(image_groups),
            whole(std::max<int64_t>(1, groups / image_groups))};
  }

  constexpr int slices() const { return static_cast<int>(ceil_div(channels, kSlice)); }
  constexpr int groups() const { return image_groups * parts; }
  constexpr int64_t out_pixels() const { return int64_t{batch} * out_height * out_width; }
  /// For the kernels that add `partials` up.
  constexpr ChannelMatrix summed() const { return {dtype, out_pixels(), channels, groups()}; }
  double flops() const { return 2.0 * static_cast<double>(out_pixels()) * channels * size * size; }
};

/// y = after(conv(a, filter) * y_scale + y_shift), for a = before(x * scale + shift). The padding is a's.
/// Only x, the filter and y are required, and an activation needs its shift.
struct DepthwiseForward {
  static constexpr const char* kName = "depthwise_forward";
  DepthwiseShape shape;
  Activation before;
  Activation after;
  const void* x;
  const float* scale;
  const float* shift;
  const void* filter;
  const float* y_scale;
  const float* y_shift;
  void* y;
  float* pivot;  ///< With the `partials`: as ChannelMoments leaves them for y, but about a pivot of its own.
  float* partials;
  float* image_sums;  ///< Or else [batch][parts][channels], the sums of y, for a shape that is `by_image`.

  double flops() const { return shape.flops(); }

  /// A pivot is the result on an image that is this pixel of x everywhere.
  KILN_HOST_DEVICE int64_t pivot_pixel() const {
    return int64_t{shape.height / 2} * shape.width + shape.width / 2;
  }
};

/// Both gradients of a DepthwiseForward with nothing after it, and the first pass of the gradient of what
/// was before it. With da for the data gradient, g = da * before'(x * scale + shift) + addend. The `partials`
/// are those of g and g * (x - mean). Only x, the filter and dy are required. g may alias x or the addend.
struct DepthwiseBackward {
  static constexpr const char* kName = "depthwise_backward";
  DepthwiseShape shape;
  Activation before;
  const void* x;
  const float* scale;
  const float* shift;
  const float* mean;
  const void* filter;
  const void* dy;
  const void* addend;
  void* g;
  float* partials;
  float* filter_partials;  ///< [groups][channels][size][size]

  double flops() const { return 2 * shape.flops(); }
};

/// All that the choice between these kernels and the launches that they replace depends on.
struct DepthwiseProblem {
  ConvShape shape;
  std::optional<Activation> before = {};  ///< If it has a scale and a shift ahead of it.
  std::optional<Activation> after = {};   ///< Likewise.
  bool measures = false;                  ///< Whether a batch norm takes the result's moments.
  bool differentiates = false;
};

/// Calls visit<size, stride>().
template <class Visit>
void with_taps(const DepthwiseShape& shape, const Visit& visit) {
  const auto sized = [&]<int kSize>() {
    shape.stride == 1 ? visit.template operator()<kSize, 1>() : visit.template operator()<kSize, 2>();
  };
  if (shape.size == 3) return sized.template operator()<3>();
  shape.size == 5 ? sized.template operator()<5>() : sized.template operator()<7>();
}

void run(const DepthwiseForward& kernel);
void run(const DepthwiseBackward& kernel);

void enqueue(const DepthwiseForward& kernel, CudaStream stream);
void enqueue(const DepthwiseBackward& kernel, CudaStream stream);

}  // namespace kiln::kernels
