#include <algorithm>
#include <array>
#include <utility>

#include "passes/passes.h"

namespace kiln {
namespace {

bool both_read(Access a, Access b) { return a == Access::read && b == Access::read; }

bool must_stay_in_order(Graph& graph, const LaunchNode& first, const LaunchNode& second) {
  for (const LaunchNode::Operand& a : first.operands) {
    for (const LaunchNode::Operand& b : second.operands) {
      const auto& a_home = graph.value(a.tensor).home;
      const auto& b_home = graph.value(b.tensor).home;
      const bool shared = a.tensor == b.tensor || (a_home && b_home && a_home->overlaps(*b_home));
      if (shared && !both_read(a.access, b.access)) return true;
    }
  }
  return false;
}

bool conflicts(const Instruction& instruction, const std::vector<Instruction::Operand>& pending) {
  return std::ranges::any_of(instruction.operands, [&](const Instruction::Operand& a) {
    return std::ranges::any_of(pending, [&](const Instruction::Operand& b) {
      return a.span.overlaps(b.span) && !both_read(a.access, b.access);
    });
  });
}

}  // namespace

void prune(Graph& graph) {
  std::vector<bool> used(graph.value_count());
  const auto matters = [&](const LaunchNode::Operand& operand) {
    const auto& home = graph.value(operand.tensor).home;
    return operand.access != Access::read &&
           (used[operand.tensor.id()] || (home && home->region != Region::ticket));
  };
  std::list<LaunchNode>& nodes = graph.launches();
  for (auto node = nodes.end(); node != nodes.begin();) {
    --node;
    if (std::ranges::none_of(node->operands, matters)) {
      node = nodes.erase(node);
      continue;
    }
    std::erase_if(node->operands,
                  [&](const LaunchNode::Operand& operand) { return operand.optional && !matters(operand); });
    for (const LaunchNode::Operand& operand : node->operands) {
      if (operand.access != Access::write) used[operand.tensor.id()] = true;
    }
  }
}

void hoist_urgent(Graph& graph) {
  std::list<LaunchNode>& nodes = graph.launches();
  for (auto next = nodes.begin(); next != nodes.end();) {
    const auto node = next++;
    if (!node->urgent) continue;
    auto place = node;
    while (place != nodes.begin() && !must_stay_in_order(graph, *std::prev(place), *node)) --place;
    nodes.splice(place, nodes, node);
  }
}

void order_streams(Program& program) {
  // pending[a][b] is what stream b has touched since stream a last waited for it.
  std::array<std::array<std::vector<Instruction::Operand>, kStreams>, kStreams> pending;
  constexpr std::array kScheduled{Stream::compute, Stream::comm, Stream::side};
  const auto unseen = [&](Stream by, Stream of) -> auto& {
    return pending[static_cast<size_t>(by)][static_cast<size_t>(of)];
  };
  std::array<bool, kStreams> begun{};
  for (Instruction& instruction : program.instructions) {
    // Only a wait brings a stream into a graph's capture, or puts it after the step before.
    const bool forks = !std::exchange(begun[static_cast<size_t>(instruction.stream)], true);
    for (const Stream other : kScheduled) {
      if (other == instruction.stream) continue;
      std::vector<Instruction::Operand>& theirs = unseen(instruction.stream, other);
      // The libraries share one workspace, so their calls on the compute and side streams take turns.
      const bool takes_turn = instruction.call.is_library_call() && other != Stream::comm &&
                              !theirs.empty() &&
                              (instruction.stream == Stream::side || other == Stream::side);
      if ((forks && other == Stream::compute) || takes_turn || conflicts(instruction, theirs)) {
        instruction.waits.push_back(other);
        theirs.clear();
      }
      std::vector<Instruction::Operand>& own = unseen(other, instruction.stream);
      own.insert(own.end(), instruction.operands.begin(), instruction.operands.end());
    }
  }
  for (const Stream other : {Stream::comm, Stream::side}) {
    require(unseen(Stream::compute, other).empty(),
            "a result of another stream is never used, so nothing would wait for it");
  }
}

}  // namespace kiln
