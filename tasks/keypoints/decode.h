// From the model's maps to points, and from points to instances.
#pragma once

#include <span>
#include <vector>

#include "tasks/keypoints/placement.h"

namespace kiln::keypoints {

/// One image's, each [rows, columns, channels].
struct Maps {
  int types;
  std::span<const float> logits;
  std::span<const float> offsets;
  std::span<const float> embeddings;
};

/// A local maximum of one type's heatmap.
struct Peak {
  int type;
  Point at;  ///< In the original image.
  float score;
  float embedding;
};

/// The `most` strongest of each type that exceed `threshold`: type by type, and by falling score.
std::vector<Peak> find_peaks(const Maps& maps, const Placement& placement, double threshold, int most);

struct DetectedPoint {
  Point at;
  double score = 0;  ///< 0 for a point that was not found, which lies at the centroid of the others.
};

struct Detection {
  std::vector<DetectedPoint> points;
  double score = 0;
};

/// Groups those of `find_peaks` that exceed `threshold` by their embeddings. The best group comes first.
std::vector<Detection> group(std::span<const Peak> peaks, int types, double threshold);

}  // namespace kiln::keypoints
