#include "step/scaling.h"

#include <algorithm>

#include "kernels/library.h"

namespace kiln {

double Network::all_reduce_seconds(size_t bytes, int ranks) const {
  const int64_t nodes = kernels::ceil_div(ranks, gpus_per_node);
  const double gb_per_s = nodes > 1 ? std::min(node_gb_per_s, network_gb_per_s) : node_gb_per_s;
  const double microseconds = 2 * (node_hop_us * static_cast<double>(ranks - nodes) +
                                   network_hop_us * static_cast<double>(nodes - 1));
  return 1e-6 * microseconds + 2.0 * (ranks - 1) / ranks * static_cast<double>(bytes) / (1e9 * gb_per_s);
}

ScalingEstimate estimate_scaling(const Program& program,
                                 const std::function<double(const Instruction&)>& seconds_of,
                                 const Network& network, int ranks) {
  ScalingEstimate estimate{};
  double& compute_at = estimate.step_seconds;
  double comm_at = 0;
  for (const Instruction& instruction : program.instructions) {
    if (instruction.stream == Stream::comm) {
      const double seconds = network.all_reduce_seconds(instruction.operands.front().span.bytes, ranks);
      comm_at = (instruction.waits.empty() ? comm_at : std::max(comm_at, compute_at)) + seconds;
      estimate.communication_seconds += seconds;
    } else {
      const bool waits = std::ranges::count(instruction.waits, Stream::comm) > 0;
      const double waited = waits ? std::max(0.0, comm_at - compute_at) : 0;
      estimate.exposed_seconds += waited;
      compute_at += waited + seconds_of(instruction);
    }
  }
  return estimate;
}

}  // namespace kiln
