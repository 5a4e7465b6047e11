#pragma once

#include <memory>

#include "runtime/device.h"

namespace kiln::cuda {

/// A card as NVIDIA's management library sees it. The library comes with the driver, and a container may lack
/// it; there is then no usage to report.
class Nvml {
 public:
  /// `bus_id` names the card alike in CUDA and NVML, whose numberings differ.
  explicit Nvml(const std::string& bus_id);
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  std::optional<DeviceUsage> usage() const;
  std::string throttling() const;

 private:
  /// Whether the function exists, and succeeded.
  template <class... Args>
  bool call(const char* function, Args... args) const;

  void* library_;
  bool started_;
  void* card_ = nullptr;
};

}  // namespace kiln::cuda
