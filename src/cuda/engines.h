// Describing a convolution to cuDNN, and asking it which engines can run it.
#pragma once

#include <optional>

#include "cuda/descriptor.h"
#include "kernels/library.h"

namespace kiln::cuda {

/// The identifiers under which a variant pack gives the addresses of x, the filter and y.
inline const std::vector<int64_t> kConvOperandIds{1, 2, 3};

struct EngineRequest {
  /// A handle on a live device, or else a description of one.
  cudnnHandle_t handle = nullptr;
  std::optional<Descriptor> device = {};
  size_t workspace_bytes;
  bool tf32 = true;
  bool deterministic = false;
  size_t limit;  ///< How many plans are wanted.
};

/// Execution plans in the order that cuDNN's heuristics rank them. Throws if there is none.
std::vector<Descriptor> plan_convolution(kernels::ConvPass pass, const kernels::ConvShape& shape,
                                         const EngineRequest& request);

}  // namespace kiln::cuda
