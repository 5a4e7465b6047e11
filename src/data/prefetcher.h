#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace kiln::data {

/// Threads that fill numbered batches into a fixed set of slots, ahead of one consumer, who gets them in
/// order. It knows nothing of what a sample or a slot holds. Workers share the oldest batch, so that the
/// first one is ready soon, and sleep when every slot is full.
class Prefetcher {
 public:
  struct Options {
    int workers = 1;
    int slots = 2;
    int batch_size = 1;
    int samples_per_chunk = 1;
  };

  /// Samples [begin, end) of `batch` are to be written to `slot`.
  struct Chunk {
    int worker;
    int slot;
    int64_t batch;
    int begin;
    int end;
  };

  /// A filled slot, which is refilled once this is destroyed. It must not outlive the Prefetcher.
  class Lease {
   public:
    Lease() = default;
    int slot() const { return owner_.get_deleter().slot; }
    int64_t batch() const { return batch_; }

   private:
    friend class Prefetcher;
    struct Release {
      int slot;
      void operator()(Prefetcher* owner) const { owner->release(slot); }
    };
    Lease(Prefetcher* owner, int slot, int64_t batch) : owner_(owner, Release{slot}), batch_(batch) {}

    std::unique_ptr<Prefetcher, Release> owner_{nullptr, Release{0}};
    int64_t batch_ = 0;
  };

  /// The worker that is last to fill a chunk of a batch goes on to `finish`, with the whole batch as its
  /// chunk.
  using Job = std::function<void(const Chunk&)>;
  Prefetcher(const Options& options, Job fill, Job finish);

  /// Drops whatever was prefetched, and turns to batches [first, end).
  void start(int64_t first, int64_t end);

  /// Waits for the next batch. Rethrows what a worker threw while filling it.
  Lease next();

  /// How many batches are filled, and not yet taken.
  int ready() const;
  double seconds_waited() const { return seconds_waited_; }

 private:
  struct Pending {
    int64_t batch;
    int slot;
    int claimed = 0;  // Samples handed to workers.
    int filled = 0;   // Fewer for good, if the batch has failed or is being dropped.
    int running = 0;  // Chunks not yet finished.
    std::exception_ptr failure;
  };

  void work(const std::stop_token& stop, int worker);
  void release(int slot);
  void schedule();
  Pending* first_unclaimed();
  bool is_done(const Pending& batch) const {
    return batch.claimed == options_.batch_size && batch.running == 0;
  }

  Options options_;
  Job fill_;
  Job finish_;
  double seconds_waited_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable_any work_added_;
  std::condition_variable batch_done_;
  std::deque<Pending> pending_;  // Workers point into it; a deque keeps that valid as the ends change.
  std::vector<int> free_slots_;
  int64_t unscheduled_ = 0;
  int64_t end_ = 0;

  std::vector<std::jthread> threads_;  // Last, so that they stop before the rest is destroyed.
};

}  // namespace kiln::data
