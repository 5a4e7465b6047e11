// Compares a piece's gradients with finite differences of its results.
#pragma once

#include "lab/piece_rig.h"

namespace kiln::lab {

struct Disagreement {
  double error = 0;  ///< As a share of the input's largest gradient, less what rounding could explain.
  size_t input = 0;
  int64_t element = 0;
  double gradient = 0;
  double difference_quotient = 0;
  double largest_gap = 0;  ///< The same share with nothing taken off, at whichever element that is worst.

  std::string description() const {
    return fmt::format("element {} of input {} has a gradient of {:.4g}, and finite differences give {:.4g}",
                       element, input, gradient, difference_quotient);
  }
};

/// The element whose gradient is furthest from finite differences. Of each input it tries up to `samples`
/// elements, and those that it is led to by moving all of them at once. The piece must be in fp32.
Disagreement compare_with_differences(PieceRig& rig, int64_t samples, double tolerance);

}  // namespace kiln::lab
