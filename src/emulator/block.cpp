#include "emulator/block.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <utility>

namespace kiln::emulator {
namespace {

using boost::context::detail::jump_fcontext;
using boost::context::detail::make_fcontext;
using boost::context::detail::transfer_t;
using State = Block::State;

constexpr size_t kStackBytes = size_t{128} * 1024;
constexpr uint64_t kUndefined = ~uint64_t{0};  // A NaN in every floating-point type.

/// The tops of `count` stacks, which all grids share.
std::vector<char*> stacks(size_t count) {
  static std::vector<char*> tops;
  while (tops.size() < count) {
    // Staggered, or all the tops would compete for the same few cache sets.
    const size_t stagger = tops.size() % 64 * 64;
    void* top = boost::context::protected_fixedsize_stack(kStackBytes + 4096).allocate().sp;
    tops.push_back(static_cast<char*>(top) - stagger);
  }
  return {tops.begin(), tops.begin() + count};
}

/// A context is known only to the one that it switches to, which is told where to keep it.
void save_origin(transfer_t from) {
  *static_cast<boost::context::detail::fcontext_t*>(from.data) = from.fctx;
}

std::string text(uint3 index) { return fmt::format("({}, {}, {})", index.x, index.y, index.z); }

std::string text(const Block::Stop& stop) {
  if (stop.state == State::exited) return "has exited";
  const std::string what = stop.state == State::at_block_barrier ? "__syncthreads"
                           : stop.state == State::at_shuffle
                               ? fmt::format("a shuffle with mask {:#010x}", stop.mask)
                               : fmt::format("__syncwarp with mask {:#010x}", stop.mask);
  return fmt::format("waits in {} at {}:{}", what, stop.site.file, stop.site.line);
}

bool same(Site a, Site b) {
  return a.line == b.line && (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

bool waits_for_lanes(State state) { return state == State::at_shuffle || state == State::at_warp_barrier; }

/// The lanes of `warp` whose stop satisfies `test`, as a mask.
unsigned lanes_where(const auto& warp, const auto& test) {
  unsigned lanes = 0;
  for (size_t lane = 0; lane < warp.size(); ++lane) lanes |= unsigned{test(warp[lane].stop)} << lane;
  return lanes;
}

[[noreturn]] void stuck(const char* problem, const auto& thread, const std::string& obstacle) {
  throw Fault{cudaErrorLaunchFailure,
              fmt::format("{} in block {}: thread {} {}, but {}", problem, text(here.block),
                          text(thread.index), text(thread.stop), obstacle)};
}

std::string whereabouts(const auto& thread) {
  return fmt::format("thread {} {}", text(thread.index), text(thread.stop));
}

}  // namespace

Block::Block(const Grid& grid, std::mt19937_64& random)
    : grid_(grid),
      random_(random),
      threads_(size_t{grid.threads.x} * grid.threads.y * grid.threads.z),
      lane_order_(kWarpSize),
      free_stacks_(stacks(threads_.size())) {
  const dim3 size = grid.threads;
  for (unsigned i = 0; i < threads_.size(); ++i) {
    threads_[i].index = {i % size.x, i / size.x % size.y, i / size.x / size.y};
    threads_[i].lane = static_cast<int>(i % kWarpSize);
    if (threads_[i].lane == 0)
      warps_.emplace_back(&threads_[i], std::min<size_t>(kWarpSize, threads_.size() - i));
  }
  std::iota(lane_order_.begin(), lane_order_.end(), 0U);
}

std::optional<Fault> Block::run() {
  current_ = this;
  for (Thread& thread : threads_) thread.stop.state = State::ready;
  std::ranges::shuffle(lane_order_, random_);
  try {
    do {
      std::ranges::shuffle(warps_, random_);
      for (const std::span<Thread> warp : warps_) run_warp(warp);
    } while (release_block());
  } catch (const Fault& fault) {
    return fault;
  }
  return std::nullopt;
}

void Block::run_warp(std::span<Thread> warp) {
  do {
    const unsigned twist = random_() % kWarpSize;  // A new order for the price of one draw.
    for (const unsigned slot : lane_order_) {
      const unsigned lane = slot ^ twist;
      if (lane < warp.size() && warp[lane].stop.state == State::ready) turns_.push_back(&warp[lane]);
    }
    pass_on(scheduler_);
    if (trapped_) throw Fault(*trapped_);
  } while (release_lanes(warp));
}

/// Completes each warp primitive that all its lanes have reached. Returns whether there was one.
bool Block::release_lanes(std::span<Thread> warp) {
  const unsigned waiting = lanes_where(warp, [](const Stop& stop) { return waits_for_lanes(stop.state); });
  if (waiting == 0) return false;
  const unsigned alive = lanes_where(warp, [](const Stop& stop) { return stop.state != State::exited; });

  bool released = false;
  for (unsigned rest = waiting; rest != 0;) {
    const Thread& first = warp[std::countr_zero(rest)];
    const Stop stop = first.stop;
    if (const unsigned gone = stop.mask & ~alive; gone != 0 && stop.state == State::at_shuffle) {
      stuck("bad shuffle", first,
            fmt::format("lane {} has exited or does not exist", std::countr_zero(gone)));
    }
    const unsigned arrived = lanes_where(
        warp, [&](const Stop& other) { return other.state == stop.state && other.mask == stop.mask; });
    rest &= ~arrived;
    if (const unsigned missing = stop.mask & alive & ~arrived; missing != 0) {
      if (rest == 0 && !released) stuck("deadlock", first, whereabouts(warp[std::countr_zero(missing)]));
      continue;
    }
    for (unsigned lanes = arrived; lanes != 0; lanes &= lanes - 1) {
      Thread& thread = warp[std::countr_zero(lanes)];
      const int source = thread.stop.source;
      thread.received = (arrived >> source & 1) != 0 ? warp[source].stop.value : kUndefined;
      thread.stop.state = State::ready;
    }
    released = true;
  }
  return released;
}

/// Completes the barrier that every thread should now have reached. Returns false if all have exited.
bool Block::release_block() {
  const auto first = std::ranges::find(threads_, State::at_block_barrier,
                                       [](const Thread& thread) { return thread.stop.state; });
  if (first == threads_.end()) return false;

  uint64_t votes = 0;
  for (const Thread& thread : threads_) {
    if (thread.stop.state != State::at_block_barrier || !same(thread.stop.site, first->stop.site)) {
      stuck("divergent barrier", *first, whereabouts(thread));
    }
    votes += thread.stop.value;
  }
  for (Thread& thread : threads_) {
    thread.received = votes;
    thread.stop.state = State::ready;
  }
  return true;
}

/// Makes the next lane the running one. Stacks are lent last in, first out.
Block::Thread& Block::take_turn() {
  running_ = turns_.back();
  turns_.pop_back();
  here.thread = running_->index;
  here.lane = running_->lane;
  if (running_->stack == nullptr) {
    running_->stack = free_stacks_.back();
    free_stacks_.pop_back();
  }
  return *running_;
}

/// Suspends the caller into `saved`, and goes on with the next lane or, after the last, the scheduler.
/// Inlined, because the processor mispredicts every return that follows a switch.
[[gnu::always_inline]] inline void Block::pass_on(Context& saved) {
  Context next = scheduler_;
  running_ = nullptr;
  if (!turns_.empty()) {
    const bool started = turns_.back()->stack != nullptr;
    const Thread& thread = take_turn();
    next = started ? thread.context : make_fcontext(thread.stack, kStackBytes, thread_main);
  }
  save_origin(jump_fcontext(next, &saved));
}

void Block::thread_main(transfer_t from) {
  save_origin(from);
  Block& block = current();
  while (true) {
    block.grid_.body();
    Thread& finished = *block.running_;
    finished.stop.state = State::exited;
    block.free_stacks_.push_back(std::exchange(finished.stack, nullptr));
    // A thread that has not started inherits this fiber, so a kernel without barriers hardly switches.
    if (block.turns_.empty() || block.turns_.back()->stack != nullptr) return block.pass_on(finished.context);
    block.take_turn();
  }
}

[[gnu::always_inline]] inline uint64_t Block::wait(const Stop& stop) {
  Thread& thread = *running_;
  if (waits_for_lanes(stop.state) && (stop.mask >> here.lane & 1) == 0) {
    trap(cudaErrorIllegalInstruction, fmt::format("a lane {}, which leaves it out", text(stop)));
  }
  thread.stop = stop;
  pass_on(thread.context);
  return thread.received;
}

void Block::trap(cudaError_t status, const std::string& why) {
  trapped_ = {status, fmt::format("{} (thread {} of block {})", why, text(here.thread), text(here.block))};
  turns_.clear();
  pass_on(running_->context);
  std::abort();  // A trapped thread is never resumed.
}

int sync_block(bool vote, Site site) {
  return static_cast<int>(
      Block::current().wait({.state = State::at_block_barrier, .site = site, .value = vote}));
}

void sync_warp(unsigned mask, Site site) {
  Block::current().wait({.state = State::at_warp_barrier, .site = site, .mask = mask});
}

uint64_t shuffle(unsigned mask, uint64_t bits, int source, Site site) {
  return Block::current().wait(
      {.state = State::at_shuffle, .site = site, .mask = mask, .source = source, .value = bits});
}

}  // namespace kiln::emulator
