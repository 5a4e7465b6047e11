#include "cuda/engines.h"

#include <algorithm>

#include "base/check.h"
#include "cuda/conv_graph.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kMaxConfigs = 64;
constexpr int kMaxFusedFailures = 12;  // Each may have compiled for seconds.

std::vector<Descriptor> ranked_configs(const Descriptor& graph, cudnnBackendHeurMode_t mode,
                                       const EngineRequest& request) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, mode).set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  if (request.device) heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *request.device);
  if (!heuristics.try_finalize()) return {};
  return heuristics.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMaxConfigs);
}

bool has_allowed_numerics(const Descriptor& engine, DType dtype, const EngineRequest& request) {
  return std::ranges::none_of(engine.notes(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE),
                              [&](cudnnBackendNumericalNote_t note) {
                                // With fp32 data, tensor cores mean TF32.
                                if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
                                  return dtype == DType::fp32 && !request.tf32;
                                if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
                                  return request.deterministic;
                                // Such an engine may round fp32 or bf16 to fp16, and overflow where the run's
                                // precision would not.
                                return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
                              });
}

std::optional<Descriptor> plan_of(const Descriptor& config, const EngineRequest& request) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  if (request.device) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *request.device);
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, request.handle);
  }
  if (!plan.try_finalize()) return std::nullopt;  // Some engines compile their kernels here, and may fail to.
  const auto workspace = static_cast<size_t>(plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
  return workspace <= request.workspace_bytes ? std::optional(plan) : std::nullopt;
}

std::vector<Engine> ranked_engines(const kernels::ConvProblem& problem, const EngineRequest& request) {
  const Descriptor graph = operation_graph(problem, request.handle);
  std::vector<Engine> engines;
  int64_t rank = 0;
  int failures = 0;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& config : ranked_configs(graph, mode, request)) {
      const Descriptor engine =
          config.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      const int64_t id = engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) * 2 * kMaxConfigs + rank++;
      if (id != request.only.value_or(id) || !has_allowed_numerics(engine, problem.shape.dtype, request))
        continue;
      const std::optional<Descriptor> plan = plan_of(config, request);
      if (plan) engines.push_back({id, *plan});
      if (!plan && problem.fused() && ++failures == kMaxFusedFailures) return engines;
      if (engines.size() == request.limit) return engines;
    }
  }
  return engines;
}

}  // namespace

std::vector<Engine> find_engines(const kernels::ConvProblem& problem, const EngineRequest& request) {
  try {
    return ranked_engines(problem, request);
  } catch (const Error&) {
    if (!problem.fused()) throw;
    return {};  // cuDNN may refuse a pattern at any stage, and there is always the plain way.
  }
}

std::vector<Engine> require_engines(const kernels::ConvProblem& problem, const EngineRequest& request) {
  std::vector<Engine> engines = ranked_engines(problem, request);
  const kernels::ConvShape& shape = problem.shape;
  require(!engines.empty(),
          "cuDNN has no engine for a {} {}x{} convolution of [{}, {}, {}, {}] to {} channels at stride {}",
          name_of(shape.dtype), shape.filter_height, shape.filter_width, shape.batch, shape.height,
          shape.width, shape.in_channels, shape.out_channels, shape.stride);
  return engines;
}

}  // namespace kiln::cuda
