// The ops of the counting task.
#pragma once

#include <cstdint>

#include "kiln/tensor.h"

namespace kiln {

/// Ways to halve an image, none of them antialiased. At this ratio the first two are the same.
enum class Reduction : int32_t { bilinear, area, nearest, bicubic, lanczos };
inline constexpr int kReductionCount = 5;

/// From [batch, height, width, channels] to [5 * batch, height / 2, width / 2, channels]: every image reduced
/// by its own Reduction, from the int32 `methods`, then every top left quarter, top right, bottom left and
/// bottom right. It has no gradient.
Tensor counting_views(Tensor images, Tensor methods);

/// fp32 scalars, each a mean over the pairs. Image i of the batch's first half is x, and of its second y.
/// d is the features of an image's reduction, and t their sum over its four quarters.
struct CountingTerms {
  Tensor loss;                     ///< matching + hinge. The others have no gradient.
  Tensor matching;                 ///< |d_x - t_x|^2 + |d_y - t_y|^2
  Tensor hinge;                    ///< max(0, margin - |d_y - t_x|^2) + max(0, margin - |d_x - t_y|^2)
  Tensor reduced_mean, tile_mean;  ///< Of a feature, in each kind of view.
  Tensor distance_dy_tx, distance_dx_ty, distance_dx_dy;  ///< Squared.
};

/// `counts` is [5 * batch, features], for the views of `counting_views`.
CountingTerms counting_loss(Tensor counts, float margin);

}  // namespace kiln
