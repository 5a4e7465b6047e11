// The per-sample records of class labels, mixing and placement, as the device takes them.
#pragma once

#include <cstdint>

#include "kiln/host_device.h"

namespace kiln {

/// The label of a sample that adds nothing to the loss or the accuracy: padding, or a bad image.
inline constexpr int32_t kNoLabel = -1;

/// The target `weight * onehot(label) + (1 - weight) * onehot(other_label)`.
/// Accuracy is scored against the heavier of the two.
struct ClassTarget {
  int32_t label = kNoLabel;
  int32_t other_label = kNoLabel;  ///< Read only when weight < 1.
  float weight = 1.0F;
};

/// How the input kernel blends a sample with another of its batch. The default leaves it alone.
struct ImageMix {
  int32_t partner = 0;
  float weight = 1.0F;  ///< Mixup: this sample's share of every pixel.
  /// CutMix: pixels in [left, right) x [top, bottom) come from the partner alone.
  int32_t left = 0, top = 0, right = 0, bottom = 0;
};

/// Which image a sample shows, and how: it is mirrored if `flip` is set, and then moved.
struct ImagePlacement {
  int32_t index = 0;
  int32_t right = 0;
  int32_t down = 0;
  int32_t flip = 0;
};

/// Where a place outside 0 .. size - 1 falls when the edges are mirrors, as in PyTorch's `reflect` padding.
KILN_HOST_DEVICE inline int reflected(int place, int size) {
  if (size == 1) return 0;
  place = (place < 0 ? -place : place) % (2 * size - 2);
  return place < size ? place : 2 * size - 2 - place;
}

}  // namespace kiln
