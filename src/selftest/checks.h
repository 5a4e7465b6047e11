// The checks that `kiln selftest` runs on a user's device, and the tests on every back end.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace kiln::selftest {

struct Check {
  std::string name;
  DType precision;
  double tolerance;
  /// Returns the error. The device must have been opened with `device_options()`.
  std::function<double(Device&, Cluster&)> run;

  /// False for NaN.
  bool accepts(double error) const { return error <= tolerance; }
};

/// True fp32, repeatable engines, and collectives even on one rank.
inline DeviceOptions device_options() {
  return {.tf32 = false, .deterministic = true, .force_collectives = true};
}

/// Each differentiable op, fused and not: values and gradients against the oracle.
std::vector<Check> op_checks();
/// The loss, the input kernel, conversions and batch statistics against the oracle.
std::vector<Check> kernel_checks();
/// The keypoint losses, their gradients and the colour map against the oracle.
std::vector<Check> keypoint_checks();
std::vector<Check> counting_checks();
std::vector<Check> histogram_checks();
/// The two launches of the update against plain float64 arithmetic.
std::vector<Check> update_checks();
/// Each registered optimizer rule, fused, against its functor in a plain loop.
std::vector<Check> rule_checks();
/// Collectives, and a few training steps with each optimisation against the same steps without it.
std::vector<Check> training_checks();
/// Batch norms folded into convolutions against the oracle, and against unfolded ones as the weights change.
std::vector<Check> inference_checks();

std::vector<Check> all_checks();

}  // namespace kiln::selftest
