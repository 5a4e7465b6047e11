// The CUDA back end. This header needs none of CUDA's.
#pragma once

#include <optional>

#include "runtime/device.h"

namespace kiln::cuda {

/// Of a card of this generation. cuDNN repacks any tensor whose pixels are not whole 16-byte vectors.
/// `engines` may be null, and the two tests empty.
Target target_for(int major, EngineAdvisor* engines, ProductTest prefers_product,
                  DepthwiseTest prefers_depthwise);

/// What cuDNN gets as workspace on a card of this size, unless a convolution asks for more.
constexpr size_t usual_workspace_bytes(size_t card_bytes) {
  return align_up(std::min(card_bytes / 32, size_t{1} << 30));
}

/// The most that it may grow to, beside a step that leaves `spare_bytes` free.
constexpr size_t largest_workspace_bytes(size_t card_bytes, size_t spare_bytes) {
  return std::min(usual_workspace_bytes(card_bytes) + spare_bytes, card_bytes / 8);
}

/// What no step may take. cuDNN loads its kernels as they are first used, NCCL adds buffers for each
/// algorithm, and each graph takes some: most of that does not shrink with the card.
constexpr size_t reserved_bytes(size_t card_bytes) {
  return std::min(card_bytes / 8, (size_t{1} << 30) + card_bytes / 64);
}

/// bf16 and TF32 came with sm_80.
constexpr DType usual_precision(int major) { return major >= 8 ? DType::bf16 : DType::fp16; }
void require_precision(DType precision, std::string_view card, int major, int minor);

/// Why this host has no GPU to use, with the remedy; nothing if it has one.
std::optional<std::string> why_unavailable();

/// Takes the card that this rank's place on its host gives it. Every rank must call this together.
std::unique_ptr<Device> open_device(const DeviceOptions& options, Cluster& cluster);

}  // namespace kiln::cuda
