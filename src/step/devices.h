#pragma once

#include <optional>

#include "runtime/device.h"

namespace kiln {

/// Opens "cuda" or "cpu"; "auto" takes a GPU if every rank has one. Every rank must call this together.
std::unique_ptr<Device> open_device(std::string_view kind, const DeviceOptions& options, Cluster& cluster);

/// Of the libraries that the back end "cuda" or "cpu" uses; nothing if it was not built.
std::optional<std::string> library_versions(std::string_view kind);

/// Ends a check's message: "on the CPU, so no CUDA code ran", "on the emulator" or "on the GPU".
std::string where_it_ran(const Device& device);

}  // namespace kiln
