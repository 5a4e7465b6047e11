#pragma once

#include "ops/chain.h"

namespace kiln {

/// A sum or a mean over each image's pixels, of a tensor or of its squares.
struct ImagePool {
  Tensor result;
  std::string layer;
  float factor = 1;
  bool squares = false;

  /// The first such op among the readers of `x`.
  static std::optional<ImagePool> of(Tensor x);

  /// Has the result come from `sums`, which is [images, parts, 1, channels], and which another kernel leaves.
  void take_from(Tensor sums) const;
};

}  // namespace kiln
