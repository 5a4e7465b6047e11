#include "passes/passes.h"

namespace kiln {

void lower_ops(Graph& graph) {
  while (!graph.ops().empty()) {
    const OpNode& op = *graph.ops().begin();
    graph.set_layer(op.layer());
    op.lower();
    graph.ops().erase(op);
  }
  for (LaunchNode& launch : graph.launches()) {
    for (LaunchNode::Operand& operand : launch.operands) operand.tensor = graph.storage_of(operand.tensor);
  }
  prune(graph);
}

LaunchIterator writer_of(Tensor tensor) {
  return std::ranges::find_if(tensor.graph().launches(), [&](const LaunchNode& launch) {
    return std::ranges::any_of(launch.operands, [&](const LaunchNode::Operand& operand) {
      return operand.tensor == tensor && operand.access == Access::write;
    });
  });
}

}  // namespace kiln
