#pragma once

#include "runtime/device.h"

namespace kiln {

/// Opens "cuda" or "cpu"; "auto" takes a GPU if every rank has one. Every rank must call this together.
std::unique_ptr<Device> open_device(std::string_view kind, const DeviceOptions& options, Cluster& cluster);

}  // namespace kiln
