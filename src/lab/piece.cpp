#include "lab/piece.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "graph/passes.h"
#include "kernels/channelwise.h"
#include "kernels/elementwise.h"
#include "kernels/library.h"
#include "kernels/softmax.h"
#include "ops/conv_shape.h"
#include "ops/internal.h"

namespace kiln::lab {
namespace {

using kernels::AddActivate;

bool is_floating(Tensor tensor) { return std::ranges::count(kPrecisions, tensor.dtype()) > 0; }

// A trace, and who writes and reads each of its tensors.
struct Flow {
  struct Use {
    Tensor tensor;
    std::optional<size_t> writer;
    std::vector<size_t> readers;
    bool has_gradient = false;
  };

  explicit Flow(const Workload& workload) : graph(workload.options) {
    results = workload.trace(graph);
    uses.resize(graph.value_count());
    for (Node& node : graph.nodes()) {
      bool has_gradient = false;
      for (const Node::Operand& operand : node.operands) {
        Use& use = uses[operand.tensor.id()];
        if (!use.tensor && operand.access == Access::read) use.has_gradient = is_trained(operand.tensor);
        use.tensor = operand.tensor;
        if (operand.access == Access::read) use.readers.push_back(nodes.size());
        if (operand.access == Access::write) use.writer = nodes.size();
        has_gradient |= use.has_gradient;
      }
      for (const Node::Operand& operand : node.operands) {
        if (operand.access == Access::write) uses[operand.tensor.id()].has_gradient = has_gradient;
      }
      nodes.push_back(&node);
    }
  }

  bool is_trained(Tensor leaf) {
    const TracedParameter* parameter = graph.find_parameter(leaf);
    if (parameter != nullptr) return parameter->spec.role != Role::statistic && !parameter->frozen;
    return is_floating(leaf) && !graph.value(leaf).home;
  }

  struct Exit {
    Tensor tensor;
    int gradients;
  };

  // What the nodes of `piece` leave for the rest. Backward never holds more than two terms of a gradient.
  std::vector<Exit> exits(const std::vector<size_t>& piece) const {
    const auto is_outside = [&](size_t node) { return !std::ranges::binary_search(piece, node); };
    std::vector<Exit> found;
    for (const size_t node : piece) {
      for (const Node::Operand& operand : nodes[node]->operands) {
        if (operand.access != Access::write || !is_floating(operand.tensor)) continue;
        const Use& use = uses[operand.tensor.id()];
        const bool is_read = std::ranges::any_of(use.readers, is_outside);
        if (!is_read && std::ranges::count(results, use.tensor) == 0) continue;
        // An op of several launches may read it in each, but has one rule.
        const auto rules = std::ranges::count_if(
            use.readers, [&](size_t reader) { return is_outside(reader) && nodes[reader]->backward; });
        const int terms = rules > 1 ? 2 : is_read || use.tensor == results[0] ? 1 : 0;
        found.push_back({use.tensor, use.has_gradient && nodes[node]->backward ? terms : 0});
      }
    }
    return found;
  }

  Graph graph;
  std::vector<Tensor> results;
  std::vector<Node*> nodes;
  std::vector<Use> uses;
};

// For each node, the first of those that it cannot be parted from.
std::vector<size_t> group_nodes(const Workload& workload, const Flow& flow) {
  std::vector<size_t> groups(flow.nodes.size());
  std::iota(groups.begin(), groups.end(), 0);
  const auto join = [&](size_t a, size_t b) {
    const auto [first, second] = std::minmax({groups[a], groups[b]});
    std::ranges::replace(groups, second, first);
  };

  Graph fused(workload.options);
  fuse(fused, workload.trace(fused));
  std::vector<bool> survives(flow.uses.size());
  for (const Node& node : fused.nodes()) {
    std::optional<size_t> first;
    for (const Node::Operand& operand : node.operands) {
      const auto id = static_cast<size_t>(operand.tensor.id());
      if (operand.access != Access::write || id >= survives.size() || !flow.uses[id].writer) continue;
      survives[id] = true;
      first = first.value_or(*flow.uses[id].writer);
      join(*first, *flow.uses[id].writer);
    }
  }
  for (const Flow::Use& use : flow.uses) {
    if (!use.writer) continue;
    const Node& writer = *flow.nodes[*use.writer];
    for (const size_t reader : use.readers) {
      // An op of several launches, such as batch norm, has its gradient rule on the last.
      const bool same_op = !writer.backward && writer.layer == flow.nodes[reader]->layer;
      if (same_op || !survives[use.tensor.id()] || !is_floating(use.tensor)) join(*use.writer, reader);
    }
  }
  return groups;
}

// The kernel's name, but for those that serve several ops.
std::string op_of(Node& node) {
  if (const auto add = Call<AddActivate>::match(node))
    return (*add)[&AddActivate::b] ? "add" : (*add)->slope == 0 ? "relu" : "leaky_relu";
  if (const auto affine = Call<kernels::ChannelAffine>::match(node))
    return (*affine)[&kernels::ChannelAffine::scale] ? "batch_norm" : "bias";
  if (const auto* conv = node.call.as<kernels::Convolution>()) return conv_name(conv->shape);
  const auto* softmax = node.call.as<kernels::Softmax>();
  if (softmax != nullptr && softmax->shape.factor != 1) return "softmax_with_temperature";
  return std::string(node.call.name());
}

void describe(Piece& piece, const Flow& flow, const std::vector<Flow::Exit>& exits) {
  std::vector<std::string> ops;
  for (const size_t node : piece.nodes) {
    Node& op = *flow.nodes[node];
    if (op.backward || op.absorb != nullptr || node == piece.nodes.back()) ops.push_back(op_of(op));
  }
  if (exits[0].gradients > 1) ops.emplace_back("fork");
  piece.op = fmt::format("{}", fmt::join(ops, "+"));

  const Node& first = *flow.nodes[piece.nodes[0]];
  const Shape& in = first.operands[0].tensor.shape();
  const Shape& out = exits[0].tensor.shape();
  piece.shape = in.empty() ? "1" : fmt::format("{}", fmt::join(in, "x"));
  if (out != in && !out.empty()) piece.shape += fmt::format("->{}", fmt::join(out, "x"));
  piece.layer = first.layer;
}

class PieceCompiler {
 public:
  PieceCompiler(const Piece& piece, bool fused) : flow_(*piece.workload), fused_(fused) {
    const std::vector<Flow::Exit> exits = flow_.exits(piece.nodes);
    size_t place = 0;
    graph_.nodes().remove_if([&](const Node&) { return !std::ranges::binary_search(piece.nodes, place++); });
    declare_inputs();
    std::vector<Tensor> results;
    for (const Flow::Exit& exit : exits) graph_.output(results.emplace_back(exit.tensor));
    if (fused) fuse(graph_, results);
    for (Node& node : graph_.nodes()) node.layer = kForward;

    const auto forward = std::ssize(graph_.nodes());
    differentiate(exits);
    for (auto node = std::next(graph_.nodes().begin(), forward); node != graph_.nodes().end(); ++node)
      node->layer = kBackward;
    result_.program = kiln::compile(graph_, {.fuse = fused, .reuse_memory = false});
  }

  PieceProgram take() { return std::move(result_); }

 private:
  Array array_of(Tensor tensor) { return {graph_.value(tensor).home.value(), tensor.dtype()}; }

  void declare_inputs() {
    const std::vector<Tensor> batch = graph_.inputs();
    std::vector<bool> written(graph_.value_count());
    for (const Node& node : graph_.nodes()) {
      for (const Node::Operand& operand : node.operands) {
        const Tensor tensor = operand.tensor;
        result_.reads_batch |= std::ranges::count(batch, tensor) > 0;
        if (operand.access == Access::write) written[tensor.id()] = true;
        if (written[tensor.id()] || graph_.value(tensor).home) continue;
        graph_.value(tensor).home = graph_.value(graph_.input(type_of(tensor))).home;
        if (is_floating(tensor))
          inputs_.push_back(tensor);  // Or it is the key for noise, where zeros will do.
      }
    }
    std::ranges::sort(inputs_, {}, &Tensor::id);
    for (const Tensor input : inputs_) {
      const TracedParameter* parameter = graph_.find_parameter(input);
      result_.inputs.push_back({array_of(input),
                                parameter != nullptr ? std::optional(parameter->spec.init) : std::nullopt,
                                flow_.uses[input.id()].has_gradient});
    }
  }

  void differentiate(const std::vector<Flow::Exit>& exits) {
    std::vector<std::pair<Tensor, Tensor>> seeds;
    for (const Flow::Exit& exit : exits) {
      PieceProgram::Result& result =
          result_.results.emplace_back(PieceProgram::Result{array_of(exit.tensor)});
      for (int term = 0; term < exit.gradients; ++term)
        result.seeds.push_back(
            array_of(seeds.emplace_back(exit.tensor, graph_.input(type_of(exit.tensor))).second));
    }
    if (seeds.empty()) return;
    // Stands for the rest of the model. Nothing uses its result, so it never runs.
    const Tensor rest = seeds[0].first * 1;
    graph_.nodes().back().backward = [&](Node&, Gradients& gradients) {
      for (const auto& [result, seed] : seeds) gradients.add(result, seed);
    };
    std::vector<Tensor> sources = inputs_;
    std::erase_if(sources, [&](Tensor input) { return !flow_.uses[input.id()].has_gradient; });
    Gradients gradients(rest, rest, sources, fused_);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Tensor gradient = gradients.of(inputs_[i]);
      if (!gradient) continue;
      graph_.output(gradient);
      result_.inputs[i].gradient = array_of(gradient);
    }
  }

  Flow flow_;
  Graph& graph_ = flow_.graph;
  bool fused_;
  std::vector<Tensor> inputs_;
  PieceProgram result_;
};

}  // namespace

std::vector<Piece> cut(const Workload& workload) {
  const auto shared = std::make_shared<const Workload>(workload);
  const Flow flow(workload);
  const std::vector<size_t> groups = group_nodes(workload, flow);
  std::map<size_t, std::vector<size_t>> members;
  for (size_t node = 0; node < groups.size(); ++node) members[groups[node]].push_back(node);

  std::vector<Piece> pieces;
  for (const auto& group : members) {
    Piece piece{shared, group.second};
    const std::vector<Flow::Exit> exits = flow.exits(piece.nodes);
    if (exits.empty()) continue;
    describe(piece, flow, exits);
    const auto twin = std::ranges::find_if(
        pieces, [&](const Piece& other) { return other.op == piece.op && other.shape == piece.shape; });
    if (twin != pieces.end()) {
      ++twin->uses;
    } else {
      pieces.push_back(std::move(piece));
    }
  }
  return pieces;
}

Piece uncut(const Workload& workload) {
  Piece piece{std::make_shared<const Workload>(workload), std::vector<size_t>(Flow(workload).nodes.size())};
  std::iota(piece.nodes.begin(), piece.nodes.end(), 0);
  return piece;
}

PieceProgram compile(const Piece& piece, bool fused) { return PieceCompiler(piece, fused).take(); }

}  // namespace kiln::lab
