#pragma once

#include "runtime/device.h"

namespace kiln::cpu {

/// Launches run at once, on the calling thread's OpenMP team. The comm stream is the cluster's sums in
/// flight.
std::unique_ptr<Device> open_device(const DeviceOptions& options, Cluster& cluster);

}  // namespace kiln::cpu
