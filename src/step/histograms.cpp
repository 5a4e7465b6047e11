#include "step/histograms.h"

#include "graph/call.h"

namespace kiln {

HistogramPlan::HistogramPlan(const CompiledStep& step, const TrainingPrograms& programs,
                             const StepOptions& options) {
  using kernels::Histograms;
  const ParameterLayout& layout = programs.layout;
  Graph graph({});
  graph.set_layer("log");
  const auto add_group = [&](Region region, DType dtype, int64_t begin, int64_t end) {
    Group group{.is_gradient = region != Region::weights};
    std::vector<kernels::Stretch> stretches;
    for (const Parameter& parameter : programs.kept.trained()) {
      if (parameter.offset < begin || parameter.offset >= end) continue;
      group.names.push_back((group.is_gradient ? "gradients/" : "weights/") + parameter.name);
      stretches.push_back({parameter.offset, parameter.count()});
    }
    const auto count = static_cast<int>(stretches.size());
    if (count == 0) return;
    groups_.push_back(std::move(group));
    graph.output(emit(graph, Histograms{.dtype = dtype, .tensors = count})
                     .reads(&Histograms::stretches, graph.table(stretches))
                     .reads(&Histograms::values, graph.at(region, 0, {dtype, {end}}))
                     .writes(&Histograms::histograms, records<kernels::Histogram>(count)));
  };
  const int64_t first = layout.begin(Role::affine);
  const int64_t first_half = options.update.half_gradients ? layout.begin(Role::weight) : layout.size();
  add_group(Region::weights, DType::fp32, first, layout.size());
  add_group(Region::gradients, DType::fp32, first, first_half);
  add_group(Region::half_gradients, options.trace.precision, first_half, layout.size());
  plan_ = step.plan_on_buffers(compile(graph, {}));
}

std::vector<NamedHistogram> HistogramPlan::collect(const kernels::UpdateState& update) {
  plan_->collect();
  std::vector<NamedHistogram> all;
  for (size_t output = 0; output < groups_.size(); ++output) {
    const auto& [is_gradient, names] = groups_[output];
    if (is_gradient && update.skip != 0) continue;
    for (size_t i = 0; i < names.size(); ++i)
      all.push_back(
          {names[i], plan_->output<kernels::Histogram>(output)[i], is_gradient ? update.gradient_factor : 1});
  }
  return all;
}

}  // namespace kiln
