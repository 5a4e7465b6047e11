#include "graph/op_graph.h"

#include <utility>

#include "graph/graph.h"

namespace kiln {

const OpGraph::Links& OpGraph::links_of(Tensor tensor) const {
  static const Links kNone;
  const auto found = links_.find(tensor.id());
  return found != links_.end() ? found->second : kNone;
}

void OpGraph::insert(const OpNode& node) {
  for (const Tensor input : node.inputs()) {
    if (input.graph().value(input).home) continue;
    if (const auto erased = std::exchange(links_[input.id()].erased_producer, std::nullopt)) insert(*erased);
  }
  const auto place = nodes_.insert(cursor_, node);
  places_.emplace(&*place, place);
  for (const Tensor input : node.inputs()) links_[input.id()].readers.push_back(&*place);
  for (const Tensor output : node.outputs()) {
    Links& links = links_[output.id()];
    require(links.producer == nullptr, "{} {} writes a tensor that has a value", node.layer(), node.name());
    links.producer = &*place;
    links.erased_producer.reset();
  }
}

void OpGraph::erase(const OpNode& node) {
  for (const Tensor input : node.inputs()) std::erase(links_[input.id()].readers, &node);
  for (const Tensor output : node.outputs()) {
    links_[output.id()].producer = nullptr;
    links_[output.id()].erased_producer = node;
  }
  const auto place = places_.extract(&node).mapped();
  if (place == cursor_) ++cursor_;
  nodes_.erase(place);
}

const OpNode* OpGraph::insert_before(const OpNode* node) {
  const auto before = std::exchange(cursor_, node != nullptr ? places_.at(node) : nodes_.end());
  return before != nodes_.end() ? &*before : nullptr;
}

}  // namespace kiln
