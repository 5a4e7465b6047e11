#include "cuda/engines.h"

#include <algorithm>

#include "base/check.h"
#include "base/console.h"
#include "cuda/conv_graph.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kMaxConfigs = 64;  // From each of the two modes.
constexpr int64_t kRanks = 2 * kMaxConfigs;

std::vector<Descriptor> ranked_configs(const Descriptor& graph, cudnnBackendHeurMode_t mode,
                                       const EngineRequest& request) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, mode).set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  if (request.device) heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *request.device);
  if (!heuristics.try_finalize()) return {};
  return heuristics.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMaxConfigs);
}

const char* objection_to(const Descriptor& engine, DType dtype, const EngineRequest& request) {
  // A filter's gradient sums millions of terms, and 16 bits stop counting at a few thousand.
  if (engine.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)) return "sums in 16 bits";
  // fp32 or bf16 rounded to fp16 may overflow where the run's precision would not.
  if (engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS)) return "rounds its inputs to a narrower type";
  if (dtype == DType::fp32 && !request.tf32 && engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE))
    return "computes in TF32, which is off";
  if (request.deterministic && engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC))
    return "does not repeat bit for bit";
  return "";
}

Descriptor finish_plan(Descriptor plan, const EngineRequest& request) {
  if (request.device) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *request.device);
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, request.handle);
  }
  const size_t workspace = workspace_of(plan.finalize("build a plan"));
  require(workspace <= request.workspace_bytes, "needs {} of workspace, and there is {}",
          console::format_bytes(static_cast<double>(workspace)),
          console::format_bytes(static_cast<double>(request.workspace_bytes)));
  return plan;
}

}  // namespace

std::string engine_name(int64_t id) {
  return fmt::format("engine {} (choice {})", id / kRanks, id % kRanks + 1);
}

std::string problem_name(const kernels::ConvProblem& problem) {
  const kernels::ConvShape& s = problem.shape;
  return fmt::format("{}{}{}{}{}{} {} {}x{}x{}x{} to {}, {}x{} stride {} pad {}{}{}",
                     problem.prologue ? "norm+" : "", kernels::Convolution{.pass = problem.pass}.name(),
                     problem.sums ? "+sums" : "", problem.epilogue ? "+shift" : "",
                     problem.residual ? "+add" : "", problem.relu ? "+relu" : "", name_of(s.dtype), s.batch,
                     s.height, s.width, s.in_channels, s.out_channels, s.filter_height, s.filter_width,
                     to_string(s.stride), to_string(s.padding),
                     s.groups == 1 ? "" : fmt::format(" groups {}", s.groups),
                     s.dilation == 1 ? "" : " dilation " + to_string(s.dilation));
}

std::vector<Engine> find_engines(const kernels::ConvProblem& problem, const EngineRequest& request) {
  const Descriptor graph = operation_graph(problem, request.handle);
  std::vector<Engine> engines;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& config : ranked_configs(graph, mode, request)) {
      const Descriptor engine =
          config.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      engines.push_back({.id = engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) * kRanks + std::ssize(engines),
                         .config = config,
                         .tensor_cores = engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
                         .compiles = engine.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION),
                         .objection = objection_to(engine, problem.shape.dtype, request)});
    }
  }
  if (problem.fused()) return engines;
  // A layer that there is no time to tune takes the first that works, and must not wait for a compiler.
  const auto first_ready =
      std::ranges::find_if(engines, [](const Engine& e) { return !e.compiles && e.objection.empty(); });
  if (first_ready != engines.end()) std::rotate(engines.begin(), first_ready, first_ready + 1);
  return engines;
}

Descriptor build_plan(const Engine& engine, const EngineRequest& request) {
  return finish_plan(Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                         .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.config),
                     request);
}

size_t workspace_of(const Descriptor& plan) { return plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE); }

std::string text_of_plan(const Descriptor& plan) {
  return plan.text(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION);
}

Descriptor plan_from_text(const std::string& text, const EngineRequest& request) {
  return finish_plan(Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                         .set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, std::string_view(text)),
                     request);
}

std::optional<FirstChoice> first_choice(const std::vector<Engine>& engines, const EngineRequest& request) {
  for (const Engine& engine : engines) {
    if (engine.compiles || !engine.objection.empty()) continue;
    try {
      return FirstChoice{engine.tensor_cores, workspace_of(build_plan(engine, request))};
    } catch (const Error&) {  // The heuristics propose more than can be built.
    }
  }
  return std::nullopt;
}

}  // namespace kiln::cuda
