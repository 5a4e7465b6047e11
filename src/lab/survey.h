// Runs those of the selftest's checks that launch the kernels about to be timed.
#pragma once

#include "harness/cases.h"
#include "lab/case.h"

namespace kiln::lab {

struct Survey {
  /// The kernels that a check has passed with.
  std::set<std::string> passed;
  /// For each of the `orphans` that a check launches: its largest launch there.
  std::vector<Case> cases;
};

/// `orphans` are the kernels that have no case yet. Throws if a check fails, since its kernels' times would
/// mean nothing. `checker` must have been opened with device_options(), for a job of one rank.
Survey survey(Device& checker, DType precision, const std::set<std::string>& kernels,
              const std::set<std::string>& orphans);

}  // namespace kiln::lab
