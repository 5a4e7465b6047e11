#include "ops/autograd.h"

#include <algorithm>

#include "kiln/ops.h"

namespace kiln {

std::vector<bool> depends_on(const Graph& graph, std::span<const Tensor> sources) {
  std::vector<bool> depends(graph.value_count());
  for (const Tensor source : sources) depends[source.id()] = true;
  for (const OpNode& op : graph.ops()) {
    if (std::ranges::none_of(op.differentiable(), [&](Tensor input) { return input && depends[input.id()]; }))
      continue;
    for (const Tensor output : op.outputs()) depends[output.id()] = true;
  }
  return depends;
}

Gradients::Gradients(std::span<const Seed> seeds, std::span<const Tensor> sources)
    : wanted_(depends_on(seeds.front().result.graph(), sources)) {
  Graph& graph = seeds.front().result.graph();
  // A list of its own, since the rules add to the graph's.
  std::deque<const OpNode*> last_first;
  for (const OpNode& op : graph.ops()) last_first.push_front(&op);
  for (const Seed& seed : seeds) add(seed.result, seed.gradient);
  for (const OpNode* op : last_first) {
    if (std::ranges::all_of(op->outputs(), [&](Tensor output) { return terms_[output.id()].empty(); }))
      continue;
    graph.set_layer(op->layer());
    graph.check(op->has_gradient(), "{} has no gradient", op->name());
    op->gradient(*this);
  }
}

bool Gradients::wanted(Tensor tensor) const {
  return tensor && tensor.id() < std::ssize(wanted_) && wanted_[tensor.id()];
}

void Gradients::add(Tensor tensor, Tensor term) {
  if (!wanted(tensor)) return;
  tensor.graph().check(type_of(term) == type_of(tensor), "a {} {} tensor was given a {} {} gradient",
                       name_of(tensor.dtype()), to_string(tensor.shape()), name_of(term.dtype()),
                       to_string(term.shape()));
  terms_[tensor.id()].push_back(term);
  reduce_terms(tensor, 2);  // Holding more would only keep their memory from being reused.
}

const Tensors& Gradients::reduce_terms(Tensor tensor, size_t limit) {
  Tensors& terms = terms_[tensor.id()];
  while (terms.size() > limit) {
    terms[0] = terms[0] + terms[1];
    terms.erase(terms.begin() + 1);
  }
  return terms;
}

Tensor Gradients::of(Tensor tensor) {
  const Tensors& terms = reduce_terms(tensor, 1);
  return terms.empty() ? Tensor() : terms[0];
}

Tensor Gradients::take(Tensor tensor) {
  const Tensor sum = of(tensor);
  terms_[tensor.id()].clear();
  return sum;
}

std::pair<Tensor, Tensor> Gradients::terms_of(Tensor tensor) {
  const Tensors& terms = reduce_terms(tensor, 2);
  return {terms.at(0), terms.size() > 1 ? terms[1] : Tensor()};
}

}  // namespace kiln
