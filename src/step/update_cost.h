#pragma once

#include "step/step.h"

namespace kiln {

inline constexpr const char* kUpdateLayer = "optimizer";

/// Of this rank's share.
struct UpdateCost {
  int launches = 0;
  /// For each element of the flat buffers. An EMA that moves now and then counts for its share.
  double bytes_moved = 0;
  double state_bytes = 0;
  double flops = 0;            ///< Of all its products.
  std::string refreshes = {};  ///< In words.

  /// Such as "2 launches, 34.1 bytes moved and 4 of state a parameter".
  std::string description() const;
};

/// Counted from the operands of the update's launches in `step`.
UpdateCost update_cost(const Program& step, const ParameterLayout& layout, const UpdateOptions& options);
/// With the rules' refreshes.
UpdateCost update_cost(const TrainingPrograms& programs, const UpdateOptions& options);

}  // namespace kiln
