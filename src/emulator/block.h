#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "emulator/grid.h"
#include "emulator/thread.h"

namespace kiln::emulator {

/// The threads of one block, each a fiber that runs until it must wait for others.
///
/// The schedule is the most uneven that CUDA allows: a warp runs all the way to the next block barrier
/// before another warp starts, and a lane to the next warp primitive before another lane does. Code that
/// lacks a barrier therefore reads too early or too late nearly every time.
class Block {
 public:
  enum class State : uint8_t { ready, at_block_barrier, at_warp_barrier, at_shuffle, exited };

  /// Where a thread stops, and what it brings.
  struct Stop {
    State state = State::ready;
    Site site{};
    unsigned mask = 0;
    int source = 0;
    uint64_t value = 0;
  };

  Block(const Grid& grid, std::mt19937_64& random);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  /// The one whose `run` is in progress.
  static Block& current() { return *current_; }

  /// Runs the block at `here.block`. After a fault, the object must not run another.
  std::optional<Fault> run();

  // For the running thread.
  /// Returns, once the others have arrived, what they had for this thread.
  uint64_t wait(const Stop& stop);
  [[noreturn]] void trap(cudaError_t status, const std::string& why);
  bool in_thread() const { return running_ != nullptr; }

 private:
  // Unlike boost::context::fiber, a bare context can be dropped without unwinding, as a fault requires.
  using Context = boost::context::detail::fcontext_t;

  struct Thread {
    uint3 index{};
    int lane = 0;
    Stop stop;
    uint64_t received = 0;
    Context context = nullptr;
    char* stack = nullptr;
  };

  static void thread_main(boost::context::detail::transfer_t from);
  Thread& take_turn();
  void pass_on(Context& saved);
  void run_warp(std::span<Thread> warp);
  bool release_lanes(std::span<Thread> warp);
  bool release_block();

  static inline Block* current_ = nullptr;

  const Grid& grid_;
  std::mt19937_64& random_;
  std::vector<Thread> threads_;
  std::vector<std::span<Thread>> warps_;
  std::vector<unsigned> lane_order_;
  std::vector<char*> free_stacks_;
  /// The lanes that have yet to run before the scheduler looks at their warp again, last first.
  std::vector<Thread*> turns_;
  Thread* running_ = nullptr;
  Context scheduler_ = nullptr;
  std::optional<Fault> trapped_;
};

}  // namespace kiln::emulator
