#include "graph/autograd.h"

#include "graph/call.h"
#include "kernels/elementwise.h"

namespace kiln {
namespace {

Tensor sum(Tensor a, Tensor b) {
  using kernels::AddActivate;
  return emit(a.graph(), AddActivate{.dtype = a.dtype(), .count = elements(a.shape())})
      .reads(&AddActivate::a, a)
      .reads(&AddActivate::b, b)
      .writes_over(&AddActivate::y, &AddActivate::a);
}

}  // namespace

Gradients::Gradients(Tensor result, Tensor seed, std::span<const Tensor> sources, bool fuse)
    : fuse_(fuse), wanted_(result.graph().value_count()), terms_(wanted_.size()) {
  Graph& graph = result.graph();
  mark_wanted(graph, sources);
  add(result, seed);

  // A list of its own, since the rules append to the graph's.
  std::deque<Node*> last_first;
  for (Node& node : graph.nodes()) last_first.push_front(&node);
  for (Node* node : last_first) {
    if (!has_gradient(*node)) continue;
    graph.set_layer(node->layer);
    graph.check(bool(node->backward), "{} has no gradient", node->call.name());
    node->backward(*node, *this);
  }
}

void Gradients::mark_wanted(Graph& graph, std::span<const Tensor> sources) {
  for (const Tensor source : sources) wanted_[source.id()] = true;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.operands, [&](const Node::Operand& in) { return wanted(in.tensor); }))
      continue;
    for (const Node::Operand& operand : node.operands) {
      if (operand.access == Access::write) wanted_[operand.tensor.id()] = true;
    }
  }
}

bool Gradients::has_gradient(const Node& node) const {
  return std::ranges::any_of(node.operands, [&](const Node::Operand& operand) {
    return operand.access == Access::write && !terms_[operand.tensor.id()].empty();
  });
}

bool Gradients::wanted(Tensor tensor) const { return tensor && wanted_[tensor.id()]; }

void Gradients::add(Tensor tensor, Tensor term) {
  if (!wanted(tensor)) return;
  tensor.graph().check(type_of(term) == type_of(tensor), "a {} {} tensor was given a {} {} gradient",
                       name_of(tensor.dtype()), to_string(tensor.shape()), name_of(term.dtype()),
                       to_string(term.shape()));
  terms_[tensor.id()].push_back(term);
  reduce_terms(tensor, 2);  // Holding more would only keep their memory from being reused.
}

const std::vector<Tensor>& Gradients::reduce_terms(Tensor tensor, size_t limit) {
  std::vector<Tensor>& terms = terms_[tensor.id()];
  while (terms.size() > limit) {
    terms[0] = sum(terms[0], terms[1]);
    terms.erase(terms.begin() + 1);
  }
  return terms;
}

Tensor Gradients::of(Tensor tensor) {
  const std::vector<Tensor>& terms = reduce_terms(tensor, 1);
  return terms.empty() ? Tensor() : terms[0];
}

std::pair<Tensor, Tensor> Gradients::terms_of(Tensor tensor) {
  const std::vector<Tensor>& terms = reduce_terms(tensor, fuse_ ? 2 : 1);
  return {terms.at(0), terms.size() > 1 ? terms[1] : Tensor()};
}

}  // namespace kiln
