// How well each tag is found. A finding is an image's logits, and a bad image has no tag found.
#pragma once

#include "kiln/task.h"

namespace kiln::tasks {

/// An image has a tag from a probability of one half up.
inline bool asserts_tag(float logit) { return logit >= 0; }

/// Scores are percentages, and NaN where they have no meaning.
struct TagScores {
  double images = 0;  ///< That have the tag.
  double found = 0;   ///< That the model says have it.
  double right = 0;   ///< Both.
  /// The mean, over the images that have the tag, of the precision among those with a logit as high.
  double average_precision = 0;

  double precision() const { return 100 * right / found; }
  double recall() const { return 100 * right / images; }
  double f1() const { return 200 * right / (images + found); }
};

std::vector<TagScores> tag_scores(const data::Source& source, std::span<const Finding> findings,
                                  size_t classes);

/// The mean binary cross-entropy of one image.
double tag_loss(std::span<const float> logits, std::span<const int32_t> tags);

}  // namespace kiln::tasks
