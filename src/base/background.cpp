#include "base/background.h"

#include <utility>

#include "base/console.h"

namespace kiln {

Background::Background() : thread_([this](const std::stop_token& stop) { work(stop); }) {}

void Background::add(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  changed_.notify_all();
}

void Background::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return jobs_.empty(); });
}

void Background::work(const std::stop_token& stop) {
  std::string last_warning;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !jobs_.empty(); })) {
    const std::function<void()> job = std::move(jobs_.front());
    lock.unlock();
    try {
      job();
    } catch (const std::exception& error) {
      if (std::exchange(last_warning, error.what()) != error.what()) console::warn("{}", error.what());
    }
    lock.lock();
    jobs_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace kiln
