#include <algorithm>

#include "graph/call.h"
#include "kernels/library.h"
#include "passes/passes.h"

namespace kiln {
namespace {

// A stretch of the arena that one temporary holds, or several that overwrite each other in turn.
struct Block {
  size_t bytes;
  int first_use;
  int last_use;
  std::vector<Tensor> tenants;
  size_t offset = 0;
};

std::vector<int> last_uses(Graph& graph) {
  std::vector<int> last(graph.value_count(), -1);
  int time = 0;
  for (const LaunchNode& node : graph.launches()) {
    for (const LaunchNode::Operand& operand : node.operands) last[operand.tensor.id()] = time;
    ++time;
  }
  return last;
}

// Work on the side stream may go on until the next library call, which waits for it. Whatever took its
// memory sooner would have to wait too.
void hold_for_side_stream(Graph& graph, std::vector<int>& last_use) {
  std::vector<Tensor> held;
  int time = 0;
  for (const LaunchNode& node : graph.launches()) {
    for (const Tensor tensor : held) last_use[tensor.id()] = std::max(last_use[tensor.id()], time);
    if (node.stream == Stream::side) {
      for (const LaunchNode::Operand& operand : node.operands) held.push_back(operand.tensor);
    } else if (node.call.is_library_call()) {
      held.clear();
    }
    ++time;
  }
}

std::vector<Block> find_blocks(Graph& graph, bool overwrite) {
  std::vector<int> last_use = last_uses(graph);
  hold_for_side_stream(graph, last_use);
  std::vector<Block> blocks;
  std::vector<int> block_of(graph.value_count(), -1);
  int time = 0;
  for (const LaunchNode& node : graph.launches()) {
    for (const LaunchNode::Operand& result : node.operands) {
      if (result.access != Access::write || graph.value(result.tensor).home) continue;
      int index = -1;
      if (overwrite && result.may_overwrite) {
        const Tensor input =
            std::ranges::find(node.operands, *result.may_overwrite, &LaunchNode::Operand::field)->tensor;
        // Through another operand, the kernel might read an element that it has written over.
        if (std::ranges::count(node.operands, input, &LaunchNode::Operand::tensor) == 1)
          index = block_of[input.id()];
      }
      if (index < 0 || blocks[index].last_use != time) {
        index = static_cast<int>(blocks.size());
        blocks.push_back({.bytes = align_up(graph.value(result.tensor).type.bytes()), .first_use = time});
      }
      blocks[index].last_use = last_use[result.tensor.id()];
      blocks[index].tenants.push_back(result.tensor);
      block_of[result.tensor.id()] = index;
    }
    ++time;
  }
  return blocks;
}

// The lowest offset that is free throughout the block's life. `placed` is sorted by offset.
size_t first_fit(const Block& block, const std::vector<const Block*>& placed, bool reuse) {
  size_t offset = 0;
  for (const Block* other : placed) {
    if (reuse && (other->last_use < block.first_use || block.last_use < other->first_use)) continue;
    if (offset + block.bytes <= other->offset) break;
    offset = std::max(offset, other->offset + other->bytes);
  }
  return offset;
}

}  // namespace

void place_in_arena(Graph& graph, bool reuse_memory) {
  std::vector<Block> blocks = find_blocks(graph, reuse_memory);
  // Largest first, so that the small ones fill the gaps.
  std::ranges::stable_sort(blocks, std::greater(), &Block::bytes);
  std::vector<const Block*> placed;
  for (Block& block : blocks) {
    block.offset = first_fit(block, placed, reuse_memory);
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Block::offset), &block);
    for (const Tensor tenant : block.tenants) {
      graph.value(tenant).home = Span{Region::arena, block.offset, graph.value(tenant).type.bytes()};
    }
  }
}

void poison_dead_values(Graph& graph) {
  constexpr uint8_t kNanInEveryPrecision = 0xFF;
  std::vector<int> last_use = last_uses(graph);
  std::list<LaunchNode>& nodes = graph.launches();
  std::list<LaunchNode> original = std::exchange(nodes, {});
  for (int time = 0; !original.empty(); ++time) {
    nodes.splice(nodes.end(), original, original.begin());
    const LaunchNode& node = nodes.back();
    for (const LaunchNode::Operand& operand : node.operands) {
      const Value& value = graph.value(operand.tensor);
      if (value.home || last_use[operand.tensor.id()] != time) continue;
      emit(graph, kernels::Fill{.bytes = value.type.bytes(), .byte = kNanInEveryPrecision})
          .updates(&kernels::Fill::data, operand.tensor);
      nodes.back().setup = node.setup;
    }
  }
}

}  // namespace kiln
