// Asking cuDNN which engines can run a convolution.
#pragma once

#include <optional>

#include "cuda/descriptor.h"
#include "kernels/fused_convolution.h"

namespace kiln::cuda {

struct EngineRequest {
  /// A handle on a live device, or else a description of one.
  cudnnHandle_t handle = nullptr;
  std::optional<Descriptor> device = {};
  size_t workspace_bytes;
  bool tf32 = true;
  bool deterministic = false;
  size_t limit = 1;                  ///< How many engines are wanted.
  std::optional<int64_t> only = {};  ///< The id of the one that is wanted.
};

struct Engine {
  /// cuDNN's number for it, and the rank of its configuration. The same cuDNN on the same card repeats both.
  int64_t id;
  Descriptor plan;
};

/// In the order that cuDNN's heuristics rank them. There may be none.
std::vector<Engine> find_engines(const kernels::ConvProblem& problem, const EngineRequest& request);
/// The same, but throws if there is none.
std::vector<Engine> require_engines(const kernels::ConvProblem& problem, const EngineRequest& request);

}  // namespace kiln::cuda
