// Each instance's limbs have a colour of their own, and each type of point has one too.
#pragma once

#include "tasks/keypoints/decode.h"
#include "tasks/keypoints/targets.h"

namespace kiln::keypoints {

/// `skeleton` is a Category's. Without one, each point is joined to the middle of its instance.
void draw_detections(std::span<const Detection> detections, std::span<const double> skeleton,
                     data::MutableView image);

/// The heatmaps as a glow, ignored regions as stripes, and each point where its cell and offset put it.
void draw_encoded(const Targets& targets, int types, std::span<const double> skeleton,
                  data::MutableView canvas);

}  // namespace kiln::keypoints
