// The oracle's keypoint losses and colour map.
#pragma once

#include "kiln/color_map.h"
#include "kiln/keypoint_losses.h"
#include "reference/ops.h"

namespace kiln::reference {

struct ImageTargets {
  std::vector<std::vector<PointTarget>> instances;  ///< Each has a target for each type.
  std::vector<IgnoredRegion> ignored;
};

Real focal_loss(const Array& logits, const std::vector<ImageTargets>& images);
Real pull_loss(const Array& embeddings, const std::vector<ImageTargets>& images);
Real push_loss(const Array& embeddings, const std::vector<ImageTargets>& images);
Real offset_loss(const Array& offsets, const std::vector<ImageTargets>& images);

Array recolor(const Array& images, const std::vector<ColorMap>& colors);

}  // namespace kiln::reference
