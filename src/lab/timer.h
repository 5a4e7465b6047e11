// Timing launches with the device's own clock, and measuring the most that the device can do.
#pragma once

#include "base/timing.h"
#include "harness/interception.h"

namespace kiln::lab {

struct TimerOptions {
  bool cold = true;  ///< Whether the caches are flushed before each sample.
  int samples = 0;   ///< 0 takes from 5 to 100, as many as fit in a tenth of a second a launch.
};

struct Measurement : Timing {
  int samples;
  double fastest = median;
};

/// The roofline of a device, as measured.
struct Ceilings {
  double bytes_per_second;
  double flops_per_second;

  /// A launch takes the longer of its time in memory and its time in arithmetic.
  double seconds(size_t bytes, double flops) const {
    return std::max(static_cast<double>(bytes) / bytes_per_second, flops / flops_per_second);
  }
};

class Timer {
 public:
  Timer(Device& device, TimerOptions options);

  const TimerOptions& options() const { return options_; }

  /// The launches take turns, so that a change in the machine's pace touches all alike. They run on the
  /// compute stream, and must have run before, so that nothing is left to load.
  std::vector<Measurement> time(const std::vector<Launch>& launches);

  // These are peaks, so each is its best sample's.

  /// Bytes read plus bytes written, in a copy of four times the caches' size: the faster of the runtime's
  /// copy and a kernel's.
  double copy_bandwidth();
  /// Of the library's square matrix product, at its best size.
  double product_rate(DType precision);

 private:
  double sample(const Launch& launch);

  Device& device_;
  TimerOptions options_;
  Launch flush_;
  std::unique_ptr<Timestamp> start_ = device_.make_timestamp();
  std::unique_ptr<Timestamp> stop_ = device_.make_timestamp();
};

}  // namespace kiln::lab
