#include "standin/communicator.h"

#include <cstdlib>
#include <cstring>
#include <thread>

namespace kiln::standin {
namespace {

constexpr const char* kFarewell = "the end of its communicator";

/// A communicator of one rank needs no MPI.
class Loopback : public Mailbox {
 public:
  void post(std::string message) override { message_ = std::move(message); }
  std::optional<std::vector<std::string>> collect() override { return std::vector{std::move(message_)}; }

 private:
  std::string message_;
};

}  // namespace

Communicator::Communicator(const Runtime& runtime, int ranks, const ncclUniqueId& id, int rank)
    : ranks_(ranks),
      rank_(rank),
      algorithm_(std::getenv("NCCL_ALGO") != nullptr ? std::getenv("NCCL_ALGO") : "any algorithm"),
      timeout_(runtime.settings.rank_timeout_seconds),
      mailbox_(ranks == 1 ? std::make_unique<Loopback>() : open_mailbox(ranks, rank)) {
  const std::string signature = fmt::format(
      "joining {} with {}", std::string(id.internal, ::strnlen(id.internal, sizeof id)), algorithm_);
  post(signature, fmt::format("{} {}", rank, device_));
  while (!collect(signature)) std::this_thread::yield();

  std::map<std::string, int> owners;  // All ranks count as being on one host.
  for (int other = 0; other < ranks; ++other) {
    const std::string prefix = fmt::format("{} ", other);
    expect(inputs_[other].starts_with(prefix), ncclInvalidUsage, "two processes claim the same rank");
    const auto [owner, first] = owners.emplace(inputs_[other].substr(prefix.size()), other);
    expect(first, ncclInvalidUsage, "Duplicate GPU detected: ranks {} and {} are both on device {}",
           owner->second, other, owner->first);
  }
}

void Communicator::connect(Runtime& runtime) {
  if (std::exchange(connected_, true)) return;
  if (runtime.count(&Counters::connections, &Faults::stall_connection)) {
    while (true) std::this_thread::sleep_for(std::chrono::seconds(1));
  }
  post("connecting", {});
  while (!collect("connecting")) std::this_thread::yield();
}

void Communicator::enqueue(Runtime& runtime, const Collective& collective, cudaStream_t stream) {
  runtime.require_stream_on(device_, stream);
  runtime.memory.check(collective.output, device_);
  connect(runtime);
  // NCCL runs a communicator's collectives in the order of the calls, whatever their streams.
  if (latest_.capture == runtime.streams[stream].captured.capture) runtime.streams.wait(stream, latest_);

  // Two steps, so that other streams run while this one waits for the other ranks.
  const auto self = shared_from_this();
  Work send{.name = collective.signature, .awaited_by_other_ranks = true};
  if (collective.input.bytes > 0) send.operands = {collective.input};
  send.run = [self, collective] {
    if (self->left_) return;
    self->post(collective.signature,
               {static_cast<const char*>(collective.input.data), collective.input.bytes});
  };
  runtime.streams.enqueue(stream, std::move(send));

  Work receive{.name = collective.signature, .operands = {collective.output}};
  receive.ready = [self, signature = collective.signature] {
    return self->left_ || self->collect(signature);
  };
  receive.run = [self, &runtime, combine = collective.combine] {
    if (self->left_) return;
    combine(self->inputs_);
    ++runtime.counters.collectives;
    if (self->algorithm_ == "Ring") ++runtime.counters.ring_collectives;
  };
  latest_ = runtime.streams.enqueue(stream, std::move(receive));
}

void Communicator::leave() {
  post(kFarewell, {});
  left_ = true;
}

void Communicator::post(const std::string& signature, std::string_view payload) {
  mailbox_->post((signature + '\n').append(payload));
  deadline_ = std::chrono::steady_clock::now() + timeout_;
}

bool Communicator::collect(const std::string& signature) {
  auto messages = mailbox_->collect();
  if (!messages) {
    if (std::chrono::steady_clock::now() < deadline_) return false;
    fail(ncclRemoteError, fmt::format("another rank has not come in {} s", timeout_.count()));
  }
  inputs_ = std::move(*messages);
  for (int other = 0; other < ranks_; ++other) {
    const std::string theirs = inputs_[other].substr(0, inputs_[other].find('\n'));
    if (theirs != signature) {
      fail(theirs == kFarewell ? ncclRemoteError : ncclInvalidUsage,
           fmt::format("the ranks disagree: rank {} is at {}, and rank {} at {}", rank_, signature, other,
                       theirs));
    }
    inputs_[other].erase(0, theirs.size() + 1);
  }
  return true;
}

void Communicator::fail(ncclResult_t error, const std::string& why) {
  async_error_ = error;
  refuse(cudaErrorLaunchFailure, "{}", why);
}

}  // namespace kiln::standin
