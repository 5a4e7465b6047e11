#include "data/prefetcher.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/check.h"

namespace kiln::data {
namespace {

// Runs `job` with `lock` released, and returns what it threw.
std::exception_ptr run_unlocked(std::unique_lock<std::mutex>& lock, const Prefetcher::Job& job,
                                const Prefetcher::Chunk& chunk) {
  lock.unlock();
  std::exception_ptr failure;
  try {
    job(chunk);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  return failure;
}

}  // namespace

Prefetcher::Prefetcher(const Options& options, Job fill, Job finish)
    : options_(options), fill_(std::move(fill)), finish_(std::move(finish)) {
  for (int slot = 0; slot < options.slots; ++slot) free_slots_.push_back(slot);
  for (int worker = 0; worker < options.workers; ++worker) {
    threads_.emplace_back([this, worker](const std::stop_token& stop) { work(stop, worker); });
  }
}

void Prefetcher::start(int64_t first, int64_t end) {
  std::unique_lock lock(mutex_);
  end_ = unscheduled_;
  for (Pending& batch : pending_) batch.claimed = options_.batch_size;
  for (; !pending_.empty(); pending_.pop_front()) {
    batch_done_.wait(lock, [&] { return is_done(pending_.front()); });
    free_slots_.push_back(pending_.front().slot);
  }
  unscheduled_ = first;
  end_ = end;
  schedule();
}

Prefetcher::Lease Prefetcher::next() {
  const auto asked = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  require(
      !pending_.empty(), "no batch is on its way: {}",
      unscheduled_ < end_ ? "the caller holds every slot" : "the loader is past its end, or was not started");
  batch_done_.wait(lock, [&] { return is_done(pending_.front()); });
  const Pending done = std::move(pending_.front());
  pending_.pop_front();
  lock.unlock();
  seconds_waited_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - asked).count();

  Lease lease(this, done.slot, done.batch);
  if (done.failure) std::rethrow_exception(done.failure);
  return lease;
}

void Prefetcher::work(const std::stop_token& stop, int worker) {
  std::unique_lock lock(mutex_);
  while (work_added_.wait(lock, stop, [&] { return first_unclaimed() != nullptr; }) &&
         !stop.stop_requested()) {
    Pending& batch = *first_unclaimed();
    const int end = std::min(batch.claimed + options_.samples_per_chunk, options_.batch_size);
    const Chunk chunk{worker, batch.slot, batch.batch, std::exchange(batch.claimed, end), end};
    ++batch.running;
    std::exception_ptr failure = run_unlocked(lock, fill_, chunk);
    if (!failure) batch.filled += chunk.end - chunk.begin;
    if (batch.filled == options_.batch_size)
      failure = run_unlocked(lock, finish_, {worker, batch.slot, batch.batch, 0, options_.batch_size});
    if (!batch.failure) batch.failure = failure;
    --batch.running;
    if (is_done(batch)) batch_done_.notify_one();
  }
}

int Prefetcher::ready() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(
      std::ranges::count_if(pending_, [this](const Pending& batch) { return is_done(batch); }));
}

void Prefetcher::release(int slot) {
  const std::scoped_lock lock(mutex_);
  free_slots_.push_back(slot);
  schedule();
}

void Prefetcher::schedule() {
  for (; unscheduled_ < end_ && !free_slots_.empty(); free_slots_.pop_back()) {
    pending_.push_back({.batch = unscheduled_++, .slot = free_slots_.back()});
  }
  work_added_.notify_all();
}

Prefetcher::Pending* Prefetcher::first_unclaimed() {
  for (Pending& batch : pending_) {
    if (batch.claimed < options_.batch_size) return &batch;
  }
  return nullptr;
}

}  // namespace kiln::data
