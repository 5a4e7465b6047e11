#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace kiln::harness {

struct Check {
  std::string name;
  DType precision;
  double tolerance;
  /// Returns the error. The device must have been opened with `device_options()`, or if it is
  /// `on_fast_path`, with `fast_path_options()`.
  std::function<double(Device&, Cluster&)> run;
  bool on_fast_path = false;

  /// False for NaN.
  bool accepts(double error) const { return error <= tolerance; }
};

/// What a check throws when the device lacks the thing that it is about. That is neither a pass nor a
/// failure.
class NothingToCheck : public Error {
 public:
  using Error::Error;
};

/// True fp32 and repeatable engines.
inline DeviceOptions device_options() { return {.tf32 = false, .deterministic = true}; }
/// Every fused engine that is right, since at the checks' sizes few would win on time.
inline DeviceOptions fast_path_options() {
  return {.tf32 = false, .any_fused_engine = true, .tune_seconds = 20};
}

}  // namespace kiln::harness
