// How the NCCL double reaches the other ranks: peers_mpi.cpp, or peers_absent.cpp in a build without MPI.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kiln::standin {

class Peers {
 public:
  virtual ~Peers() = default;

  /// Sends `message` to every rank, without waiting for any.
  virtual void post(std::string message) = 0;
  /// Each rank's next message, this one's included, once all have come. Never blocks on an absent rank.
  virtual std::optional<std::vector<std::string>> collect() = 0;
};

/// Every rank of the MPI job must call this.
std::unique_ptr<Peers> connect_peers(int ranks, int rank);

}  // namespace kiln::standin
