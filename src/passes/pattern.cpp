#include "passes/pattern.h"

namespace kiln {
namespace {

void erase_if_unused(Tensor tensor) {
  Graph& graph = tensor.graph();
  const OpNode* node = graph.ops().producer(tensor);
  const auto is_used = [&](Tensor output) {
    return graph.is_exposed(output) || !graph.ops().readers(output).empty();
  };
  if (node == nullptr || std::ranges::any_of(node->outputs(), is_used)) return;
  const Tensors inputs = node->inputs();
  graph.ops().erase(*node);
  std::ranges::for_each(inputs, erase_if_unused);
}

}  // namespace

void replace(const OpNode& op) {
  OpGraph& ops = op.outputs().front().graph().ops();
  ops.insert_before(ops.producer(op.outputs().front()));
  Tensors released;
  for (const Tensor output : op.outputs()) {
    const OpNode* old = ops.producer(output);
    if (old == nullptr) continue;
    released.insert(released.end(), old->inputs().begin(), old->inputs().end());
    ops.erase(*old);
  }
  ops.insert(op);
  std::ranges::for_each(released, erase_if_unused);
}

}  // namespace kiln
