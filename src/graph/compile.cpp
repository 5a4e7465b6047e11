#include <limits>

#include "graph/passes.h"

namespace kiln {
namespace {

Program lower(Graph& graph) {
  Program program{.constants = graph.constants(), .input_checks = graph.input_checks()};
  const auto span_of = [&](Tensor tensor) { return graph.value(tensor).home.value(); };
  for (const Node& node : graph.nodes()) {
    Instruction& instruction =
        (node.setup ? program.setup : program.instructions)
            .emplace_back(Instruction{.call = node.call, .layer = node.layer, .stream = node.stream});
    for (const Node::Operand& operand : node.operands) {
      if (elements(operand.tensor.shape()) > std::numeric_limits<int32_t>::max()) {
        throw TensorTooLarge(fmt::format("makes a tensor of 2^31 elements or more, {} in {}",
                                         to_string(operand.tensor.shape()), node.layer));
      }
      instruction.operands.push_back({operand.field, span_of(operand.tensor), operand.access});
    }
  }
  for (const Tensor input : graph.inputs()) program.inputs.push_back(span_of(input));
  for (const Tensor output : graph.outputs()) program.outputs.push_back(span_of(output));
  return program;
}

}  // namespace

void verify(Graph& graph) {
  std::vector<bool> written(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const Node::Operand& operand : node.operands) {
      require(
          operand.access == Access::write || written[operand.tensor.id()] || graph.value(operand.tensor).home,
          "{} {} reads a {} tensor that nothing has written", node.layer, node.call.name(),
          to_string(operand.tensor.shape()));
    }
    for (const Node::Operand& operand : node.operands) written[operand.tensor.id()] = true;
  }
}

Program compile(Graph& graph, const CompileOptions& options) {
  prune(graph);
  hoist_urgent(graph);
  if (options.poison) poison_dead_values(graph);
  verify(graph);
  place_in_arena(graph, options.reuse_memory);
  Program program = lower(graph);
  order_streams(program);
  return program;
}

}  // namespace kiln
