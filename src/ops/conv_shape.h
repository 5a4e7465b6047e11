// From a convolution as a model writes it to the shape that the back ends take.
#pragma once

#include <string>

#include "kernels/library.h"
#include "kiln/tensor.h"

namespace kiln {

/// Rejects groups that do not divide both the channels of `x` and `out_channels`.
void check_groups(Tensor x, int64_t out_channels, int groups);

/// The shape of conv2d(x, filter, geometry). Throws, naming the layer, if the three do not fit together.
kernels::ConvShape conv_shape(Tensor x, Tensor filter, const ConvGeometry& geometry);

/// "conv3x3", and whatever is not 1 of its stride, dilation and groups: "conv1x7s2x1d2g32".
std::string conv_name(const kernels::ConvShape& shape);

}  // namespace kiln
