// A paper model of how a step scales. It knows nothing of congestion, stragglers, or the SMs that NCCL takes.
#pragma once

#include <functional>

#include "runtime/program.h"

namespace kiln {

struct Network {
  int gpus_per_node = 8;
  double node_gb_per_s = 370;    ///< Bus bandwidth between the GPUs of a node.
  double network_gb_per_s = 50;  ///< Of all a node's adapters together, one way.
  double node_hop_us = 1;
  double network_hop_us = 5;

  /// A ring passes 2 (n - 1) pieces of 1 / n of the message over each link, and is as slow as its slowest.
  double all_reduce_seconds(size_t bytes, int ranks) const;
};

struct ScalingEstimate {
  double step_seconds;
  double communication_seconds;
  double exposed_seconds;  ///< That the compute stream spends waiting for it.

  double efficiency() const { return 1 - exposed_seconds / step_seconds; }
};

/// Plays the program's two streams out, with `seconds_of` for every step but the collectives.
ScalingEstimate estimate_scaling(const Program& program,
                                 const std::function<double(const Instruction&)>& seconds_of,
                                 const Network& network, int ranks);

}  // namespace kiln
