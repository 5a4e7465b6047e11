// kiln's own products and depthwise convolutions race the libraries at their real size, on the card. One is
// used only if it has given the same results, and sooner, on every rank.
#pragma once

#include <map>

#include "cuda/heat.h"
#include "cuda/launch_timer.h"

namespace kiln::cuda {

class Race {
 public:
  /// `stream` is the device's compute stream.
  Race(Device& device, Cluster& cluster, cudaStream_t stream, const DeviceOptions& options)
      : device_(device), cluster_(cluster), options_(options), timer_{device, stream, options.capture} {}

  /// A problem that has not raced yet is entered for the next `run`.
  template <class Problem>
  bool has_won(const Problem& problem) {
    return has_won(heat_name(problem), [this, problem] { return make_heat(device_, problem); });
  }
  /// Every rank must call this together. A race takes milliseconds, so none is cached.
  void run(const TuningLimits& limits);
  /// A line for each race so far.
  std::string describe() const;

 private:
  using MakeHeat = std::function<std::unique_ptr<Heat>()>;

  struct Outcome {
    bool won;
    std::string account;
  };

  bool has_won(const std::string& name, MakeHeat make);
  Outcome race(const MakeHeat& make) const;

  Device& device_;
  Cluster& cluster_;
  const DeviceOptions& options_;
  LaunchTimer timer_;
  std::map<std::string, MakeHeat> entered_;
  std::map<std::string, Outcome> outcomes_;
};

}  // namespace kiln::cuda
