#pragma once

#include "harness/numbers.h"
#include "runtime/program.h"

namespace kiln::harness {

/// Where a program keeps a floating-point tensor.
struct Place {
  Span span;
  DType dtype;
};

/// A program on a device with its insides open: any buffer can be filled or read, and any launch run alone.
/// The checks and the kernel lab both run on it.
/// Results start as NaN, so that one which is never written shows, and everything else as zeros.
class Rig {
 public:
  Rig(Device& device, Program program);

  std::byte* address(const Span& span) const { return regions_.at(span.region).get() + span.offset; }
  DeviceArray operator[](const Place& place) const {
    return {device_, address(place.span), place.dtype,
            static_cast<int64_t>(place.span.bytes / size_of(place.dtype))};
  }

  Device& device() const { return device_; }
  const Program& program() const { return program_; }
  /// One for each instruction. The first call prepares them, so fill the inputs first: libraries tune on
  /// them.
  const std::vector<Launch>& launches();
  /// The set-up, and then the launches of one layer, or all.
  void run(std::string_view layer = "");

 private:
  Launch prepare(const Instruction& instruction) const;

  Device& device_;
  Program program_;
  Regions regions_;
  std::vector<Launch> launches_;
};

}  // namespace kiln::harness
