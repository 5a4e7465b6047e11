// A flat list of kernel calls whose operands are ranges of a few large buffers.
// It holds no addresses, so it can be built and inspected with no device.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace kiln {

enum class Region {
  // A plan allocates these for itself.
  inputs,
  outputs,
  ticket,
  constants,
  derived,  ///< What the set-up instructions leave for the others, or one run for the next.
  // Temporaries. Plans never run at the same time, so they can share one arena.
  arena,
  // The flat buffers; a parameter has the same element offset in each.
  weights,
  half_weights,
  gradients,
  half_gradients,
  accumulated,
  moments,
  average,
  // The update's state and settings.
  update_state,
  chunk_settings,
  rule_state,  ///< Scalars and matrices.
  // What matrix rules work on, in batches.
  directions,
  transformed,
  images,  ///< The training set, if it is kept on the device.
};

/// Those that a plan is given.
inline constexpr Region kSharedRegions[] = {
    Region::arena,          Region::weights,        Region::half_weights, Region::gradients,
    Region::half_gradients, Region::accumulated,    Region::moments,      Region::average,
    Region::update_state,   Region::chunk_settings, Region::rule_state,   Region::directions,
    Region::transformed,    Region::images};

using Regions = std::map<Region, Buffer>;

/// Counts the changes to a buffer of weights.
using Revision = std::shared_ptr<const uint64_t>;

struct Span {
  Region region;
  size_t offset;
  size_t bytes;

  size_t end() const { return offset + bytes; }
  bool overlaps(const Span& other) const {
    return region == other.region && offset < other.end() && other.offset < end();
  }
};

enum class Access { read, write, update };

/// One kernel call of a Program. A Plan binds it to addresses, which makes a Launch.
struct Instruction {
  struct Operand {
    size_t field;  ///< Where its pointer goes in the kernel's struct.
    Span span;
    Access access;
  };

  KernelCall call;
  std::vector<Operand> operands;
  std::string layer;
  Stream stream = Stream::compute;
  std::vector<Stream> waits = {};  ///< The other streams that it first waits for.

  /// Memory traffic, if each operand crosses the bus once in each direction that it is used in.
  size_t bytes() const {
    size_t total = 0;
    for (const Operand& operand : operands)
      total += operand.span.bytes * (operand.access == Access::update ? 2 : 1);
    return total;
  }
};

/// Throws an Error if an input holds something, such as a label, that a kernel cannot use.
struct InputCheck {
  size_t input;
  std::function<void(const void* values)> check;
};

struct Program {
  /// Work on the weights alone, which runs again only when they have changed.
  std::vector<Instruction> setup;
  std::vector<Instruction> instructions;
  std::vector<std::byte> constants;  ///< The content of their region.
  std::vector<Span> inputs;          ///< Uploaded before each run, in the order that they were declared.
  std::vector<Span> outputs;         ///< Read back after each run.
  std::vector<InputCheck> input_checks = {};  ///< Made on the host, before each run.

  /// How large the region must be.
  size_t extent(Region region) const;
  size_t bytes_moved() const;
};

}  // namespace kiln
