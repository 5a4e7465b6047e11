#include "data/workers.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "data/warn.h"

namespace kiln::data {
namespace {

// Enough for the fastest GPU, and an eighth of a typical eight-GPU host.
constexpr int kMaxDefaultWorkers = 16;

int machine_cores() { return static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN)); }

}  // namespace

int usable_cores() {
  cpu_set_t mask;
  return ::sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : machine_cores();
}

int choose_workers(int requested) {
  return requested > 0 ? requested : std::min(usable_cores(), kMaxDefaultWorkers);
}

void warn_if_bound_to_one_core() {
  static std::atomic_flag warned;
  if (usable_cores() > 1 || machine_cores() == 1 || warned.test_and_set()) return;
  warn_on_first_rank(
      "this process and its input workers are bound to 1 of {} cores; with mpirun, add --bind-to none",
      machine_cores());
}

void parallel_for(int64_t items, int workers, const std::function<void(int, int64_t)>& action) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t failed_item = items;
  std::exception_ptr failure;
  const auto work = [&](int worker) {
    for (int64_t item = next++; item < items; item = next++) {
      try {
        action(worker, item);
      } catch (...) {
        next = items;
        const std::scoped_lock lock(mutex);
        if (item > failed_item) return;
        failed_item = item;
        failure = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> others;
    for (int worker = 1; worker < std::min<int64_t>(workers, items); ++worker)
      others.emplace_back(work, worker);
    work(0);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kiln::data
