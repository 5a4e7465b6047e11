#pragma once

#include "step/task_graphs.h"

namespace kiln {

/// A layer, or an op without one that changes the shape, such as a pool.
struct LayerSummary {
  std::string name;
  Shape output;            ///< For a batch of one.
  int64_t parameters = 0;  ///< Trainable; a shared one counts where it is first used.
  double flops = 0;        ///< Of convolutions and matrix products, at two for a multiply-add.
};

/// A forward pass, in order.
std::vector<LayerSummary> summarize(const TraceOutputs& trace);

}  // namespace kiln
