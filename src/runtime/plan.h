#pragma once

#include <array>
#include <optional>
#include <span>

#include "runtime/program.h"

namespace kiln {

/// A program bound to a device and to memory. Runs are queued: the host submits one while the device
/// works on the one before, so the upload hides behind compute and the device never idles.
class Plan {
 public:
  static constexpr size_t kMaxInFlight = 2;
  /// Inputs up to this size are copied by `submit`, so they can be temporaries.
  static constexpr size_t kSmallInput = 64;

  /// `shared` holds every region that the plan does not allocate itself.
  /// With `capture`, runs after the first replay a captured graph.
  /// The program's set-up precedes the first run, and each one after `weights` has moved on.
  Plan(Device& device, Program program, Regions shared, bool capture, Revision weights = nullptr);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  /// What a plan allocates on the device for itself.
  static size_t own_bytes(const Program& program);

  /// Enqueues a run, with no allocation and no wait. `inputs` has an address for each of the program's
  /// inputs; the large ones should be pinned, and must stay as they are until the run is collected.
  void submit(std::span<const void* const> inputs);

  /// Waits for the oldest run that is in flight. Its outputs can then be read until the next `submit`.
  void collect();

  template <class T>
  std::span<const T> output(size_t index) const {
    const std::byte* start = slots_[(collected_ - 1) % kMaxInFlight].outputs[index].get();
    return {reinterpret_cast<const T*>(start), program_.outputs[index].bytes / sizeof(T)};
  }

  size_t in_flight() const { return submitted_ - collected_; }
  const Program& program() const { return program_; }

 private:
  /// What one run in flight needs to itself.
  struct Slot {
    Buffer small_inputs;  // Pinned.
    Buffer staging;       // The upload lands here while the run before still reads the input region.
    std::vector<Buffer> outputs;
    std::unique_ptr<Fence> done;
  };

  std::byte* address(const Span& span) const;
  Launch prepare(const Instruction& instruction) const;
  void set_up_if_stale();
  void upload(const Slot& slot, std::span<const void* const> inputs);

  Device& device_;
  Program program_;
  Regions regions_;
  size_t input_bytes_;
  std::array<Slot, kMaxInFlight> slots_;
  Revision weights_;
  std::optional<uint64_t> set_up_for_;
  std::vector<Launch> setup_;
  std::vector<Launch> launches_;
  Launch run_;
  bool capture_;
  size_t submitted_ = 0;
  size_t collected_ = 0;
};

}  // namespace kiln
