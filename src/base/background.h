#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace kiln {

/// A thread that does jobs in order, for work that training must neither wait for nor die of. A job that
/// throws becomes a warning; the same one twice in a row is given once.
class Background {
 public:
  Background();
  /// Finishes the jobs.
  ~Background() = default;

  void add(std::function<void()> job);
  void wait();

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> jobs_;  ///< The first stays here while it runs.
  std::jthread thread_;
};

}  // namespace kiln
