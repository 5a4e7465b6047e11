#include "lab/workloads.h"

#include <algorithm>

#include "data/classes.h"
#include "harness/cases.h"
#include "model/options.h"
#include "step/task_graphs.h"

namespace kiln::lab {
namespace {

// What `input` becomes when the case's first input goes from `before` to `after`.
Shape resized(Shape input, const Shape& before, const Shape& after) {
  if (input == before) return after;
  if (input.empty()) return input;
  if (input.size() > 1 && input.front() == before.front()) input.front() = after.front();
  if (input.back() == before.back()) input.back() = after.back();
  return input;
}

Workload op_workload(const OpCase& op, const Shape& shape, TraceOptions options) {
  const auto trace = [op, shape](Graph& graph) {
    std::vector<Tensor> inputs;
    for (const CaseInput& input : op.inputs) {
      const Shape size = resized(input.shape, op.inputs[0].shape, shape);
      const Role role = input.kind == Kind::constant ? Role::statistic : Role::affine;
      inputs.push_back(input.kind == Kind::activation ? graph.temporary({graph.options().precision, size})
                                                      : graph.parameter({std::to_string(inputs.size()), size,
                                                                         role, Init::constant(input.mean)}));
    }
    return std::vector{op.trace(inputs)};
  };
  options.training = true;
  return {trace, options};
}

// Nothing if the workload refuses its shapes.
std::optional<std::set<std::string>> forward_kernels(const Workload& workload) {
  Graph graph(workload.options);
  try {
    workload.trace(graph);
  } catch (const Error&) {
    return std::nullopt;
  }
  std::set<std::string> names;
  for (const OpNode& op : graph.ops()) op.lower();
  for (const LaunchNode& launch : graph.launches()) names.emplace(launch.call.name());
  return names;
}

}  // namespace

Workload model_workload(const std::string& model, int batch, std::optional<ImageSize> image_size,
                        const TraceOptions& options) {
  const Model found = find_model(model);
  const std::shared_ptr<Task> task = make_task(found.task);
  task->configure({.model = found,
                   .options = options_for_timing(found, found.default_classes),
                   .preprocessing = {.size = image_size.value_or(found.default_image_size)},
                   .classes = data::numbered_classes(found.default_classes)});
  batch = usable_batch(*task, batch);
  const auto trace = [task, batch](Graph& graph) {
    Objective objective = objective_of(*task, batch)(graph);
    objective.metrics.insert(objective.metrics.begin(), objective.loss);
    return objective.metrics;
  };
  Workload workload{trace, options, task, batch};
  workload.options.training = true;
  return workload;
}

std::vector<Workload> op_workloads(const Shape& shape, const TraceOptions& options) {
  std::vector<Workload> workloads;
  for (const OpCase& op : all_cases().ops) {
    if (!op.training || !op.any_precision || op.trusts_functor) continue;
    const Workload workload = op_workload(op, shape, options);
    if (forward_kernels(workload)) workloads.push_back(workload);
  }
  return workloads;
}

std::vector<Case> cases_for_the_rest(std::set<std::string>& reached, int batch,
                                     std::optional<ImageSize> image_size, const TraceOptions& options) {
  const auto is_new = [&](const std::set<std::string>& kernels) {
    return !std::ranges::includes(reached, kernels);
  };
  std::vector<Case> candidates;
  std::set<std::string> traced = reached;
  const auto consider = [&](const Workload& workload) {
    // Tracing is cheap and cutting is not. An op's backward kernels come with its forward ones.
    const size_t known = traced.size();
    traced.merge(forward_kernels(workload).value_or(std::set<std::string>()));
    if (traced.size() > known)
      std::ranges::move(piece_cases(workload, is_new), std::back_inserter(candidates));
  };
  for (const std::string& model : model_names()) {
    try {
      consider(model_workload(model, batch, image_size, options));
    } catch (const Error&) {  // Its task may refuse the size, or need data.
    }
  }
  traced = reached;
  std::ranges::for_each(op_workloads({batch, 28, 28, 256}, options), consider);

  // A layer as small as a routing softmax times nothing but the launch, so it is the last resort.
  std::ranges::stable_partition(candidates, [](const Case& made) { return made.bytes >= (1 << 20); });
  std::vector<Case> cases;
  for (const Case& made : candidates) {
    if (!is_new(made.kernels)) continue;
    reached.insert(made.kernels.begin(), made.kernels.end());
    cases.push_back(made);
  }
  return cases;
}

}  // namespace kiln::lab
