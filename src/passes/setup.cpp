#include <algorithm>

#include "passes/passes.h"

namespace kiln {
namespace {

bool holds_still(Region region) {
  return region == Region::weights || region == Region::half_weights || region == Region::constants;
}

}  // namespace

void extract_setup(Graph& graph) {
  std::vector<bool> from_setup(graph.value_count());
  const auto suits_setup = [&](const LaunchNode::Operand& operand) {
    const std::optional<Span>& home = graph.value(operand.tensor).home;
    if (operand.access == Access::read)
      return from_setup[operand.tensor.id()] || (home && holds_still(home->region));
    return operand.access == Access::write && !home;
  };
  size_t derived_bytes = 0;
  for (LaunchNode& node : graph.launches()) {
    node.setup = std::ranges::all_of(node.operands, suits_setup);
    for (const LaunchNode::Operand& operand : node.operands) {
      Value& value = graph.value(operand.tensor);
      if (node.setup && operand.access == Access::write) from_setup[operand.tensor.id()] = true;
      if (node.setup || !from_setup[operand.tensor.id()] || value.home) continue;
      value.home = Span{Region::derived, derived_bytes, value.type.bytes()};
      derived_bytes = align_up(value.home->end());
    }
  }
  graph.launches().sort([](const LaunchNode& a, const LaunchNode& b) { return a.setup && !b.setup; });
}

}  // namespace kiln
