// Times each launch of a training step where it stands, with the caches as its neighbours leave them.
#pragma once

#include <deque>

#include "lab/timer.h"

namespace kiln::lab {

struct ProfiledLaunch {
  struct Run {
    double start;  ///< From the start of the first step that was kept.
    double seconds;
  };

  std::string layer;
  std::string kernel;
  Stream stream;
  size_t bytes;
  double flops;
  double done_flops = flops;   ///< By the device's own method, which is what a roofline counts.
  std::vector<Run> runs = {};  ///< One for each step that was kept, in order.
  double seconds = 0;          ///< Their median.
};

struct Profile {
  Ceilings ceilings;
  std::vector<ProfiledLaunch> launches;
};

class Profiler {
 public:
  /// Measures the device's ceilings, and then times the last `steps` runs, at most 20, of the plan that is
  /// made next. That plan must not capture a graph, nor outlive this.
  Profiler(Device& device, DType precision, int steps);

  Profile profile() const;

 private:
  struct Probe {
    ProfiledLaunch launch;
    std::vector<std::unique_ptr<Timestamp>> starts = {};  // Rings.
    std::vector<std::unique_ptr<Timestamp>> stops = {};
    size_t runs = 0;
  };

  Launch probe(const Instruction& instruction, Launch launch);

  Device& device_;
  size_t kept_;
  Ceilings ceilings_;
  std::deque<Probe> probes_;
  harness::Interception interception_;
};

}  // namespace kiln::lab
