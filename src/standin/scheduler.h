#pragma once

#include <driver_types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "standin/memory.h"

namespace kiln::standin {

/// Something for the device to do. A graph runs the same Work many times.
struct Work {
  std::string name;
  /// Checked when the work is queued, and again when it runs.
  std::vector<Operand> operands;
  /// Throws a Refusal<cudaError_t> to fault the device. Empty for a mere marker.
  std::function<void()> run;
  /// If set, polled before `run`, for work that waits on another process.
  std::function<bool()> ready;
  bool awaited_by_other_ranks = false;
  double microseconds = 2;
};

using TaskId = uint64_t;
using Tasks = std::vector<TaskId>;

/// Work, with where it was queued and what it must follow.
struct Node {
  std::shared_ptr<const Work> work;
  int device;
  /// Tells streams apart, and the branches of a graph.
  uint64_t lane;
  Tasks after;
};

/// The device's side of the runtime: a dependency graph of tasks, run in the least convenient order.
///
/// Nothing runs until the host waits or polls, and then only until it has what it asked for. Lanes are
/// ranked at random and the best one that can run does, so one stream races as far ahead of another as
/// its events allow. An even interleaving would seldom open a gap wide enough to show a missing wait.
class Scheduler {
 public:
  Scheduler(const Memory& memory, uint64_t seed) : memory_(memory), random_(seed) {}

  TaskId add(Node node);
  bool done(const Tasks& goal) const;
  Tasks unfinished() const;
  Tasks awaited_by_other_ranks() const;

  void finish(const Tasks& goal);
  /// Runs some of the way to `goal`, so that a polling loop ends. Returns whether it was reached.
  bool poll(const Tasks& goal);

  /// The error that stopped the device for good, if any.
  cudaError_t fault() const { return fault_; }
  /// Simulated time: the sum of all the work that has run.
  double microseconds() const { return microseconds_; }
  uint64_t draw() { return random_(); }

 private:
  struct Task {
    Node node;
    int blockers = 0;
    Tasks dependents;
  };

  void run_until(const Tasks& goal, uint64_t max_steps);
  void step();
  bool try_run(const Node& node);
  void retire(TaskId id);

  const Memory& memory_;
  std::mt19937_64 random_;
  std::map<TaskId, Task> pending_;
  Tasks unblocked_;
  std::map<uint64_t, uint64_t> lane_ranks_;
  TaskId next_id_ = 0;
  cudaError_t fault_ = cudaSuccess;
  double microseconds_ = 0;
};

}  // namespace kiln::standin
