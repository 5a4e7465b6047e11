// Checks an op's gradient against finite differences of the op itself.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

struct GradientCheckOptions {
  std::string device = "auto";  ///< Or "cuda" or "cpu".
  /// Inputs are drawn from this range. Keep it inside the op's domain.
  double low = -2;
  double high = 2;
  double tolerance = 2e-3;  ///< As a share of an input's largest gradient.
  int64_t samples = 256;    ///< How many elements of each input to move one at a time.
};

struct GradientCheck {
  bool passed;
  /// The largest found. Passing allows for what fp32 loses in a difference, so this may be over the
  /// tolerance.
  double error;
  std::string message;  ///< Names the worst element of a failure, and says where the op ran.
  bool ran_cuda = false;
};

/// Calls `op` on random fp32 tensors of these shapes, and compares the gradient of a random weighted sum of
/// its result with central differences. Use small, odd shapes: each element costs two runs.
GradientCheck check_gradient(const std::function<Tensor(const std::vector<Tensor>&)>& op,
                             const std::vector<Shape>& shapes, const GradientCheckOptions& options = {});

}  // namespace kiln
