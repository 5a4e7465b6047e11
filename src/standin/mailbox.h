// How the NCCL double reaches the other ranks: mailbox_mpi.cpp, or mailbox_absent.cpp in a build without MPI.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kiln::standin {

class Mailbox {
 public:
  virtual ~Mailbox() = default;

  /// Sends `message` to every rank, without waiting for any.
  virtual void post(std::string message) = 0;
  /// Each rank's next message, this one's included, once all have come. Never blocks on an absent rank.
  virtual std::optional<std::vector<std::string>> collect() = 0;
};

/// Every rank of the MPI job must call this.
std::unique_ptr<Mailbox> open_mailbox(int ranks, int rank);

}  // namespace kiln::standin
