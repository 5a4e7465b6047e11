#pragma once

#include "lab/numbers.h"
#include "runtime/program.h"

namespace kiln::lab {

/// A floating-point tensor of a program.
struct Array {
  Span span;
  DType dtype;
};

/// A program on a device with its insides open: any buffer can be filled or read, and any launch run alone.
/// Results start as NaN, so that one which is never written shows, and everything else as zeros.
class Rig {
 public:
  Rig(Device& device, Program program);

  std::byte* address(const Span& span) const { return regions_.at(span.region).get() + span.offset; }
  DeviceArray operator[](const Array& array) const {
    return {device_, address(array.span), array.dtype,
            static_cast<int64_t>(array.span.bytes / size_of(array.dtype))};
  }

  Device& device() const { return device_; }
  const Program& program() const { return program_; }
  /// One for each instruction. The first call prepares them, so fill the inputs first: libraries tune on
  /// them.
  const std::vector<Launch>& launches();
  /// The launches of one layer, or all.
  void run(std::string_view layer = "");

 private:
  Device& device_;
  Program program_;
  Regions regions_;
  std::vector<Launch> launches_;
};

}  // namespace kiln::lab
