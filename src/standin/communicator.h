#pragma once

#include <nccl.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "standin/mailbox.h"
#include "standin/runtime.h"

namespace kiln::standin {

struct Collective {
  /// The call in words. Every rank's must be the same.
  std::string signature;
  /// Empty on a rank that sends nothing.
  Operand input;
  Operand output;
  /// Writes the output, given each rank's input.
  std::function<void(const std::vector<std::string>& inputs)> combine;
};

/// One rank's end of an NCCL communicator. Where real ranks that disagree would hang or mix up their
/// data, this one faults the device and says what each rank did.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  /// Waits for the other ranks.
  Communicator(const Runtime& runtime, int ranks, const ncclUniqueId& id, int rank);

  int ranks() const { return ranks_; }
  int rank() const { return rank_; }
  ncclResult_t async_error() const { return async_error_; }

  /// The first blocks the host until every rank has come to it, as NCCL does to open its transports.
  void enqueue(Runtime& runtime, const Collective& collective, cudaStream_t stream);
  /// Tells any rank that is still in a collective that it will never end. Queued ones now do nothing.
  void leave();

 private:
  void connect(Runtime& runtime);
  void post(const std::string& signature, std::string_view payload);
  /// Whether every rank's message has come. If so, `inputs_` holds their payloads.
  bool collect(const std::string& signature);
  [[noreturn]] void fail(ncclResult_t error, const std::string& why);

  int ranks_;
  int rank_;
  std::string algorithm_;  ///< NCCL_ALGO as it was when the communicator was made.
  bool connected_ = false;
  int device_ = current_device;
  std::chrono::seconds timeout_;
  std::chrono::steady_clock::time_point deadline_;
  std::unique_ptr<Mailbox> mailbox_;
  std::vector<std::string> inputs_;
  Position latest_;
  ncclResult_t async_error_ = ncclSuccess;
  bool left_ = false;
};

}  // namespace kiln::standin
