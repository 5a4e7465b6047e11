// Timing launches with the device's own clock, and measuring the most that the device can do.
#pragma once

#include "base/timing.h"
#include "harness/interception.h"
#include "lab/work.h"

namespace kiln::lab {

struct TimerOptions {
  bool cold = true;  ///< Whether the caches are flushed before each sample.
  int samples = 0;   ///< 0 takes at least 5, and goes on until one of the next two is met.
  double max_noise = 0.01;
  double max_seconds = 0.1;  ///< For each launch.
};

struct Measurement : Timing {
  int samples;
  double fastest = median;
  /// Half the width of the 95% confidence interval of the median, as a share of it.
  double noise = 0;
  std::string throttled_by = {};  ///< See Device::throttling; after any of its rounds.
};

/// From the order of the samples alone, so it assumes nothing of their distribution.
Measurement measurement_of(std::vector<double> seconds);

/// A launch that only moves bytes.
struct Streaming {
  Launch run;
  double bytes;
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
  /// The last `companions` of them are sampled along, however noisy they are.
  std::vector<Measurement> time(const std::vector<Launch>& launches, size_t companions = 0);

  /// With the reads and writes of `work`: as many, or fewer in the same proportions once they dwarf the
  /// caches.
  Streaming streaming_like(const Work& work);

  // These are peaks, so each is its best sample's.

  /// Bytes read plus bytes written, in a copy of four times the caches' size: the faster of the runtime's
  /// copy and a kernel's.
  double copy_bandwidth();
  /// Of the library's square matrix product, at its best size.
  double product_rate(DType precision);

 private:
  double sample(const Launch& launch);
  double measure_product_rate(DType precision);

  Device& device_;
  TimerOptions options_;
  Launch flush_;
  Buffer streamed_;
  std::map<DType, double> product_rates_;
  std::unique_ptr<Timestamp> start_ = device_.make_timestamp();
  std::unique_ptr<Timestamp> stop_ = device_.make_timestamp();
};

}  // namespace kiln::lab
