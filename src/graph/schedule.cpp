#include <algorithm>
#include <array>

#include "graph/passes.h"

namespace kiln {
namespace {

bool both_read(Access a, Access b) { return a == Access::read && b == Access::read; }

bool must_stay_in_order(Graph& graph, const Node& first, const Node& second) {
  for (const Node::Operand& a : first.operands) {
    for (const Node::Operand& b : second.operands) {
      const auto& a_home = graph.value(a.tensor).home;
      const auto& b_home = graph.value(b.tensor).home;
      const bool shared = a.tensor == b.tensor || (a_home && b_home && a_home->overlaps(*b_home));
      if (shared && !both_read(a.access, b.access)) return true;
    }
  }
  return false;
}

bool conflicts(const Step& step, const std::vector<Step::Operand>& pending) {
  return std::ranges::any_of(step.operands, [&](const Step::Operand& a) {
    return std::ranges::any_of(pending, [&](const Step::Operand& b) {
      return a.span.overlaps(b.span) && !both_read(a.access, b.access);
    });
  });
}

}  // namespace

void prune(Graph& graph) {
  std::vector<bool> used(graph.value_count());
  const auto matters = [&](const Node::Operand& operand) {
    const auto& home = graph.value(operand.tensor).home;
    return operand.access != Access::read &&
           (used[operand.tensor.id()] || (home && home->region != Region::ticket));
  };
  std::list<Node>& nodes = graph.nodes();
  for (auto node = nodes.end(); node != nodes.begin();) {
    --node;
    if (std::ranges::none_of(node->operands, matters)) {
      node = nodes.erase(node);
      continue;
    }
    for (const Node::Operand& operand : node->operands) {
      if (operand.access != Access::write) used[operand.tensor.id()] = true;
    }
  }
}

void hoist_urgent(Graph& graph) {
  std::list<Node>& nodes = graph.nodes();
  for (auto next = nodes.begin(); next != nodes.end();) {
    const auto node = next++;
    if (!node->urgent) continue;
    auto place = node;
    while (place != nodes.begin() && !must_stay_in_order(graph, *std::prev(place), *node)) --place;
    nodes.splice(place, nodes, node);
  }
}

void order_streams(Program& program) {
  // What each stream has touched since the other last waited for it.
  std::array<std::vector<Step::Operand>, 2> pending;
  for (Step& step : program.steps) {
    const size_t own = step.stream == Stream::compute ? 0 : 1;
    std::vector<Step::Operand>& other = pending[1 - own];
    step.waits = conflicts(step, other);
    if (step.waits) other.clear();
    pending[own].insert(pending[own].end(), step.operands.begin(), step.operands.end());
  }
  require(pending[1].empty(), "a collective's result is never used, so nothing would wait for it");
}

}  // namespace kiln
