#include <algorithm>

#include "graph/passes.h"

namespace kiln {

NodeIterator producer_of(Tensor tensor) {
  return std::ranges::find_if(tensor.graph().nodes(), [&](const Node& node) {
    return std::ranges::any_of(node.operands, [&](const Node::Operand& operand) {
      return operand.tensor == tensor && operand.access == Access::write;
    });
  });
}

NodeIterator sole_consumer(Graph& graph, NodeIterator producer, std::span<const Tensor> kept) {
  const auto end = graph.nodes().end();
  auto consumer = end;
  for (const Node::Operand& result : producer->operands) {
    if (result.access == Access::read) continue;
    if (graph.value(result.tensor).home || std::ranges::count(kept, result.tensor) > 0) return end;
    for (auto node = std::next(producer); node != end; ++node) {
      for (const Node::Operand& operand : node->operands) {
        if (operand.tensor != result.tensor) continue;
        if (consumer != end) return end;
        consumer = node;
      }
    }
  }
  return consumer;
}

void fuse(Graph& graph, std::span<const Tensor> kept) {
  std::list<Node>& nodes = graph.nodes();
  for (auto node = nodes.begin(); node != nodes.end();) {
    const auto consumer = node->absorb != nullptr ? sole_consumer(graph, node, kept) : nodes.end();
    if (consumer != nodes.end() && node->absorb(*node, *consumer)) {
      // It runs where the consumer did, as it may now need the consumer's other inputs. There it is visited
      // again, and may absorb more.
      *consumer = std::move(*node);
      node = nodes.erase(node);
    } else {
      ++node;
    }
  }
}

}  // namespace kiln
