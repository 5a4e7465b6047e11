#include "step/summary.h"

#include <algorithm>
#include <utility>

#include "ops/batch_norm.h"
#include "ops/rearrange.h"

namespace kiln {

namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

std::vector<LayerSummary> summarize(const TraceOutputs& trace) {
  Graph graph({});
  trace(graph);
  std::vector<int64_t> uncounted(graph.value_count());
  for (const TracedParameter& parameter : graph.parameters()) {
    if (parameter.spec.role != Role::statistic)
      uncounted[parameter.tensor.id()] = elements(parameter.spec.shape);
  }
  std::vector<bool> from_image(graph.value_count());
  from_image[graph.inputs().front().id()] = true;

  std::vector<LayerSummary> rows;
  std::string layer;
  int64_t parameters = 0;
  for (const OpNode& op : graph.ops()) {
    for (const Tensor input : op.inputs()) parameters += std::exchange(uncounted[input.id()], 0);
    // Work on parameters alone, such as batch norm's coefficients, belongs to the row that follows.
    if (std::ranges::none_of(op.inputs(), [&](Tensor input) { return from_image[input.id()]; })) continue;
    for (const Tensor output : op.outputs()) from_image[output.id()] = true;
    if (op.as<ops::Reshape>() != nullptr || op.as<ops::NormStatistics>() != nullptr) continue;

    const Shape& shape = op.outputs().front().shape();
    if (rows.empty() || op.layer() != layer) {
      layer = op.layer();
      rows.push_back({layer, shape});
    } else if (without_ones(shape) != without_ones(rows.back().output)) {
      rows.push_back({fmt::format("({})", op.name()), shape});
    }
    rows.back().parameters += std::exchange(parameters, 0);
    rows.back().flops += op.flops();
  }
  return rows;
}

}  // namespace kiln
