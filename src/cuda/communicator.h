#pragma once

#include "cuda/check.h"
#include "kernels/library.h"
#include "runtime/cluster.h"

namespace kiln::cuda {

/// An NCCL communicator over the cluster's ranks, on the current device. No call outlasts the timeout.
class Communicator {
 public:
  /// Only rank 0's `id` counts.
  Communicator(Cluster& cluster, ncclUniqueId id);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  void all_reduce(const kernels::AllReduce& call, cudaStream_t stream) const;
  /// Gives up the job if a collective has failed since it was enqueued, as when a rank is lost.
  void check_health() const;

 private:
  ncclRedOp_t scaled_sum(const kernels::AllReduce& call) const;

  Cluster& cluster_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace kiln::cuda
