// Asking cuDNN which engines can run a convolution, and for their plans.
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
};

struct Engine {
  /// cuDNN's number for it, and the rank of its configuration. The same cuDNN on the same card repeats both.
  int64_t id;
  Descriptor config;
  bool tensor_cores;
  bool compiles;          ///< Whether building its plan compiles a kernel, which takes seconds.
  std::string objection;  ///< Why the request rules it out; empty if it does not.
};

/// "engine 7 (choice 2)".
std::string engine_name(int64_t id);
/// "conv_forward+sums bf16 256x56x56x64 to 256, 1x1 stride 1 pad 0". It is the key of the engine cache, so
/// no two problems may share one.
std::string problem_name(const kernels::ConvProblem& problem);

/// In the order that cuDNN's heuristics rank them, except that a plain convolution's first does not compile.
/// Throws if cuDNN refuses the pattern itself.
std::vector<Engine> find_engines(const kernels::ConvProblem& problem, const EngineRequest& request);

/// Throws, with cuDNN's reason, if there is none or it needs more workspace than the request has.
Descriptor build_plan(const Engine& engine, const EngineRequest& request);
size_t workspace_of(const Descriptor& plan);

/// A plan with its compiled kernel, as text. Both throw if cuDNN cannot do it for this engine.
std::string text_of_plan(const Descriptor& plan);
Descriptor plan_from_text(const std::string& text, const EngineRequest& request);

struct FirstChoice {
  bool tensor_cores;
  size_t workspace_bytes;
};

/// The best-ranked engine that has a plan without compiling.
std::optional<FirstChoice> first_choice(const std::vector<Engine>& engines, const EngineRequest& request);

}  // namespace kiln::cuda
