#include "lab/profiler.h"

#include <algorithm>

#include "base/check.h"

namespace kiln::lab {
namespace {

constexpr int kMostSteps = 20;

Ceilings measure_ceilings(Device& device, DType precision) {
  Timer timer(device, {});
  return {timer.copy_bandwidth(), timer.product_rate(precision)};
}

}  // namespace

Profiler::Profiler(Device& device, DType precision, int steps)
    : device_(device),
      kept_(std::min(steps, kMostSteps)),
      ceilings_(measure_ceilings(device, precision)),
      interception_(device, [this](const Instruction& instruction, Launch launch) {
        return probe(instruction, std::move(launch));
      }) {}

Launch Profiler::probe(const Instruction& instruction, Launch launch) {
  if (instruction.operands.empty()) return launch;  // Set-up, which is no part of a plan.
  Probe& probe = probes_.emplace_back(
      Probe{{instruction.layer, std::string(instruction.call.name()), instruction.stream, instruction.bytes(),
             instruction.call.flops(), device_.flops_done(instruction.call)}});
  for (size_t i = 0; i < kept_; ++i) {
    probe.starts.push_back(device_.make_timestamp());
    probe.stops.push_back(device_.make_timestamp());
  }
  return [&probe, launch = std::move(launch)] {
    const size_t slot = probe.runs++ % probe.starts.size();
    probe.starts[slot]->record(probe.launch.stream);
    launch();
    probe.stops[slot]->record(probe.launch.stream);
  };
}

Profile Profiler::profile() const {
  device_.synchronize();
  Profile profile{ceilings_};
  const Timestamp* origin = nullptr;
  for (const Probe& probe : probes_) {
    if (probe.runs < kept_) continue;  // It is not part of every step.
    ProfiledLaunch& launch = profile.launches.emplace_back(probe.launch);
    std::vector<double> seconds;
    for (size_t run = probe.runs - kept_; run < probe.runs; ++run) {
      const Timestamp& start = *probe.starts[run % kept_];
      if (origin == nullptr) origin = &start;
      seconds.push_back(probe.stops[run % kept_]->seconds_since(start));
      launch.runs.push_back({start.seconds_since(*origin), seconds.back()});
    }
    launch.seconds = summarize(seconds).median;
    // A launch that beats a ceiling shows that it is higher, unless its operands came from the cache.
    Ceilings& ceilings = profile.ceilings;
    ceilings.flops_per_second = std::max(ceilings.flops_per_second, launch.done_flops / launch.seconds);
    if (launch.bytes > 4 * device_.cache_bytes())
      ceilings.bytes_per_second =
          std::max(ceilings.bytes_per_second, static_cast<double>(launch.bytes) / launch.seconds);
  }
  require(origin != nullptr, "no launch ran {} times", kept_);
  return profile;
}

}  // namespace kiln::lab
