#pragma once

#include "base/stopwatch.h"

namespace kiln::train {

/// Whether this rank has been asked to save and leave: by SIGTERM, SIGINT or SIGUSR1, or by the clock.
/// The handlers only set a flag, and stay installed. A second SIGINT ends the process at once.
class StopRequest {
 public:
  /// 0 for no limit.
  explicit StopRequest(double time_limit_seconds);

  bool operator()() const;

 private:
  double time_limit_;
  Stopwatch running_;
};

}  // namespace kiln::train
