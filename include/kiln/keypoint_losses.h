// The losses of bottom-up keypoint detection. A batch carries its points alone: the kernels work each cell's
// heatmap target out from them, so no dense target is made, uploaded or read.
#pragma once

#include <cmath>
#include <cstdint>

#include "kiln/host_device.h"
#include "kiln/tensor.h"

namespace kiln {

/// One point of one instance, on the output grid. All zeros for a point that is unlabelled.
struct PointTarget {
  int32_t column = 0;
  int32_t row = 0;
  int32_t radius = 0;  ///< Of its peak in the heatmap, in cells.
  float x = 0;         ///< Its place in the cell, from 0 to 1.
  float y = 0;

  KILN_HOST_DEVICE bool labelled() const { return radius > 0; }
  KILN_HOST_DEVICE bool is_at(int at_column, int at_row) const {
    return labelled() && column == at_column && row == at_row;
  }

  /// A Gaussian that is exactly 1 in the point's own cell, and 0 beyond the radius.
  KILN_HOST_DEVICE float heat_at(int at_column, int at_row) const {
    const int across = at_column - column;
    const int down = at_row - row;
    if (!labelled() || across < -radius || across > radius || down < -radius || down > radius) return 0;
    const float deviation = static_cast<float>(2 * radius + 1) / 6;
    return expf(static_cast<float>(across * across + down * down) / (-2 * deviation * deviation));
  }
};

/// The cells in [left, right) x [top, bottom) may hold points that nobody labelled.
struct IgnoredRegion {
  int32_t left = 0, top = 0, right = 0, bottom = 0;

  KILN_HOST_DEVICE bool holds(int column, int row) const {
    return column >= left && column < right && row >= top && row < bottom;
  }
};

// `points` holds, for each sample, a PointTarget for each type of each of any number of instances, and
// `ignored` any number of IgnoredRegions. Both are uint8, with the batch as their first axis.

/// CornerNet's focal loss of `logits` [batch, height, width, types], over the number of peaks in the batch.
/// Within an ignored region only peaks count. Probabilities are clamped to 1e-5 from either end, and
/// a logit beyond that gets the gradient of one at the limit.
Tensor focal_loss(Tensor logits, Tensor points, Tensor ignored);

/// fp32 scalars, each 0 where there is nothing to take a mean over.
struct PointScores {
  Tensor pull;    ///< The variance of an instance's embeddings: its mean over instances, then over images.
  Tensor push;    ///< Half of exp(-d^2) for two instances' mean embeddings: its mean over pairs, then images.
  Tensor offset;  ///< The mean absolute error of the points' places in their cells.
};

/// `embeddings` are [batch, height, width, types], and `offsets` [batch, height, width, 2].
PointScores point_losses(Tensor embeddings, Tensor offsets, Tensor points);

}  // namespace kiln
