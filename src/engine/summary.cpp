#include "engine/summary.h"

#include <algorithm>
#include <utility>

#include "ops/internal.h"

namespace kiln {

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
  for (Node& node : graph.nodes()) {
    for (const Node::Operand& operand : node.operands)
      parameters += std::exchange(uncounted[operand.tensor.id()], 0);
    // Work on parameters alone, such as batch norm's coefficients, belongs to the row that follows.
    if (std::ranges::none_of(node.operands,
                             [&](const Node::Operand& in) { return from_image[in.tensor.id()]; }))
      continue;
    const Tensor result = std::ranges::find(node.operands, Access::write, &Node::Operand::access)->tensor;
    from_image[result.id()] = true;
    if (result_of_reshape(node)) continue;

    if (rows.empty() || node.layer != layer) {
      layer = node.layer;
      rows.push_back({layer, result.shape()});
    } else if (result.shape() != rows.back().output) {
      rows.push_back({fmt::format("({})", node.call.name()), result.shape()});
    }
    rows.back().parameters += std::exchange(parameters, 0);
    rows.back().flops += node.call.flops();
  }
  return rows;
}

}  // namespace kiln
