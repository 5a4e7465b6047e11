// What a pattern is written with. It visits each op of one type, looks at its neighbours, and puts one op in
// the place of several:
//
//   for_each_op<ops::Pixels>(graph, [](ops::Pixels pixels) {
//     const auto* pad = sole_reader<ops::Slice>(pixels.y);
//     if (pad == nullptr || !pad->pads_channels()) return;
//     pixels.y = pad->y;
//     replace(pixels);
//   });
#pragma once

#include "graph/graph.h"

namespace kiln {

/// The op that writes `tensor`, if it is an `Op`.
template <class Op>
const Op* producer(Tensor tensor) {
  const OpNode* node = tensor ? tensor.graph().ops().producer(tensor) : nullptr;
  return node != nullptr ? node->as<Op>() : nullptr;
}

/// Whether one op reads `tensor`, once, and nothing else needs it.
inline bool has_one_use(Tensor tensor) {
  return tensor.graph().ops().readers(tensor).size() == 1 && !tensor.graph().is_exposed(tensor);
}

/// The op that makes the one use of `tensor`, if it is an `Op`.
template <class Op>
const Op* sole_reader(Tensor tensor) {
  return has_one_use(tensor) ? tensor.graph().ops().readers(tensor)[0]->as<Op>() : nullptr;
}

/// Puts `op` where its first output is written now. The ops that wrote its outputs go, as do those that only
/// they read.
void replace(const OpNode& op);

template <class Op>
void replace(const Op& op) {
  replace(OpNode(op, op.outputs().front().graph().layer()));
}

enum class Order { forward, backward };

/// Calls visit(a copy of the op) for each `Op` that is still there when its turn comes. What `visit` records
/// goes ahead of that op, under its layer.
template <class Op, class Visit>
void for_each_op(Graph& graph, const Visit& visit, Order order = Order::forward) {
  Tensors results;
  for (const OpNode& node : graph.ops()) {
    if (node.as<Op>() != nullptr) results.push_back(node.outputs().front());
  }
  if (order == Order::backward) std::ranges::reverse(results);
  for (const Tensor result : results) {
    const Op* op = producer<Op>(result);
    if (op == nullptr) continue;
    graph.ops().insert_before(graph.ops().producer(result));
    graph.set_layer(graph.ops().producer(result)->layer());
    visit(Op(*op));
  }
  graph.ops().insert_before(nullptr);
}

}  // namespace kiln
