// From an image's annotations to what the losses take.
#pragma once

#include <span>

#include "kiln/keypoint_losses.h"
#include "tasks/keypoints/placement.h"

namespace kiln::keypoints {

/// Canvas pixels to a cell of the model's maps.
inline constexpr int kStride = 4;

/// One sample's. They start as zeros, and have room for all its instances.
struct Targets {
  std::span<PointTarget> points;  ///< [instances, types]
  std::span<IgnoredRegion> ignored;
};

/// How far a box's corners may move and leave it an overlap of 0.7: CornerNet's rule, and at least 1.
int peak_radius(double height, double width);

/// `mirrored` has, for each type, the one that a flip makes of it. Crowds, and instances with no point in
/// view, become ignored regions.
void encode(std::span<const Instance> instances, const Placement& placement, std::span<const int> mirrored,
            const Targets& targets);

}  // namespace kiln::keypoints
