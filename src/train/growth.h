// Training on small images first, which is faster, and on larger ones as the run goes on.
#pragma once

#include <optional>
#include <vector>

#include "kiln/task.h"

namespace kiln::train {

struct Growth {
  std::optional<int> first_height;  ///< Left out, the size does not grow.
  double share = 0.75;              ///< Of the epochs, which the smaller sizes divide between them.

  /// Those before `full`, in order. They have its proportions.
  std::vector<ImageSize> smaller_sizes(ImageSize full) const;
  int small_epochs(int epochs) const { return first_height ? static_cast<int>(share * epochs + 1e-9) : 0; }
  ImageSize size_in(int epoch, int epochs, ImageSize full) const;
  /// Throws an Error that names --grow-from unless one set of weights can train at all the sizes.
  void check(const Task& task) const;
};

}  // namespace kiln::train
