#include "standin/scheduler.h"

#include <algorithm>
#include <limits>
#include <thread>

#include "standin/refusal.h"

namespace kiln::standin {
namespace {

/// Some races need the lead to change hands part of the way through.
constexpr uint64_t kMeanStepsBetweenRankings = 64;

}  // namespace

TaskId Scheduler::add(Node node) {
  const TaskId id = next_id_++;
  int blockers = 0;
  for (const TaskId earlier : node.after) {
    if (const auto found = pending_.find(earlier); found != pending_.end()) {
      found->second.dependents.push_back(id);
      ++blockers;
    }
  }
  pending_.emplace(id, Task{std::move(node), blockers});
  if (blockers == 0) unblocked_.push_back(id);
  return id;
}

bool Scheduler::done(const Tasks& goal) const {
  return std::none_of(goal.rbegin(), goal.rend(), [&](TaskId id) { return pending_.contains(id); });
}

Tasks Scheduler::unfinished() const {
  Tasks last;
  for (const auto& [id, task] : pending_) {
    if (task.dependents.empty()) last.push_back(id);
  }
  return last;
}

Tasks Scheduler::awaited_by_other_ranks() const {
  Tasks awaited;
  for (const auto& [id, task] : pending_) {
    if (task.node.work->awaited_by_other_ranks) awaited.push_back(id);
  }
  return awaited;
}

void Scheduler::finish(const Tasks& goal) { run_until(goal, std::numeric_limits<uint64_t>::max()); }

bool Scheduler::poll(const Tasks& goal) {
  run_until(goal, random_() % (pending_.size() + 1));
  return done(goal);
}

void Scheduler::run_until(const Tasks& goal, uint64_t max_steps) {
  if (done(goal)) return;
  const Memory::Access access(memory_);
  lane_ranks_.clear();
  for (uint64_t steps = 0; steps < max_steps && !done(goal); ++steps) step();
}

void Scheduler::step() {
  if (random_() % kMeanStepsBetweenRankings == 0) lane_ranks_.clear();
  std::vector<std::pair<uint64_t, TaskId>> ranked;
  for (const TaskId id : unblocked_) {
    ranked.emplace_back(lane_ranks_.try_emplace(pending_.at(id).node.lane, random_()).first->second, id);
  }
  std::ranges::sort(ranked);
  for (const auto& [rank, id] : ranked) {
    if (try_run(pending_.at(id).node)) return retire(id);
  }
  std::this_thread::yield();  // Everything waits on other processes.
}

bool Scheduler::try_run(const Node& node) {
  const Work& work = *node.work;
  try {
    if (work.ready && !work.ready()) return false;
    for (const Operand& operand : work.operands) memory_.check(operand, node.device);
    if (work.run) {
      work.run();
      memory_.check_margins();
    }
  } catch (Refusal<cudaError_t>& refusal) {
    // It is too late to reject an argument: a device would have followed the pointer.
    if (refusal.status == cudaErrorInvalidValue) refusal.status = cudaErrorIllegalAddress;
    refusal.why = fmt::format("{} failed on the device: {}", work.name, refusal.why);
    fault_ = refusal.status;
    pending_.clear();
    unblocked_.clear();
    throw;
  }
  microseconds_ += work.microseconds;
  return true;
}

void Scheduler::retire(TaskId id) {
  std::erase(unblocked_, id);
  for (const TaskId dependent : pending_.at(id).dependents) {
    if (--pending_.at(dependent).blockers == 0) unblocked_.push_back(dependent);
  }
  pending_.erase(id);
}

}  // namespace kiln::standin
