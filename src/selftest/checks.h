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
  /// Returns the error. The device must have been opened with `device_options()`, or for one of the
  /// `fast_path_checks` with `fast_path_options()`.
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

/// Each differentiable op, fused and not: values and gradients against the oracle.
std::vector<Check> op_checks();
/// The loss, the input kernel, conversions and batch statistics against the oracle.
std::vector<Check> kernel_checks();
/// Batches of matrix products against the oracle.
std::vector<Check> product_checks();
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
/// Steps and inference through cuDNN's fused engines, and a whole ResNet-50 in 16 bits.
std::vector<Check> fast_path_checks();

/// All but those of the fast path.
std::vector<Check> all_checks();

}  // namespace kiln::selftest
