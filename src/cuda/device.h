// The CUDA back end. This header needs none of CUDA's.
#pragma once

#include <optional>

#include "runtime/device.h"

namespace kiln::cuda {

/// Tensor cores want at least four input channels, which an RGB image lacks. `engines` may be null.
constexpr Target target_with(EngineAdvisor* engines) { return {.min_conv_channels = 4, .engines = engines}; }

/// What the libraries get as workspace on a card of this size.
constexpr size_t workspace_bytes(size_t card_bytes) {
  return align_up(std::min(card_bytes / 32, size_t{1} << 30));
}

/// Why this host has no GPU to use, with the remedy; nothing if it has one.
std::optional<std::string> why_unavailable();

/// Takes the card that this rank's place on its host gives it. Every rank must call this together.
std::unique_ptr<Device> open_device(const DeviceOptions& options, Cluster& cluster);

}  // namespace kiln::cuda
