// How ops write nodes. Operands are named by the kernel's own fields, so there is no lowering to write, and
// the bytes that a launch moves, the order that it needs and the lifetimes of its buffers all follow:
//
//   auto call = emit(graph, AddActivate{.dtype = a.dtype(), .count = elements(a.shape())});
//   call.reads(&AddActivate::a, a).reads(&AddActivate::b, b);
//   return call.writes(&AddActivate::y, type_of(a));
#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace kiln {

/// A node, seen as a call of `Kernel`.
template <class Kernel>
class Call {
 public:
  explicit Call(Node& node) : node_(&node) {}

  static std::optional<Call> match(Node& node) {
    return node.call.as<Kernel>() != nullptr ? std::optional(Call(node)) : std::nullopt;
  }

  Kernel* operator->() const { return node_->call.as<Kernel>(); }
  const Kernel& kernel() const { return *operator->(); }
  Node& node() const { return *node_; }

  /// The tensor in a field, or none.
  template <class T>
  Tensor operator[](T* Kernel::*member) const {
    const auto found = std::ranges::find(node_->operands, field_of(member), &Node::Operand::field);
    return found == node_->operands.end() ? Tensor() : found->tensor;
  }

  // These replace what the field held; an empty tensor leaves the operand out.
  template <class T>
  const Call& reads(const T* Kernel::*member, Tensor tensor) const {
    return set(field_of(member), tensor, Access::read);
  }

  template <class T>
  const Call& writes(T* Kernel::*member, Tensor tensor) const {
    static_assert(!std::is_const_v<T>);
    return set(field_of(member), tensor, Access::write);
  }

  template <class T>
  const Call& updates(T* Kernel::*member, Tensor tensor) const {
    static_assert(!std::is_const_v<T>);
    return set(field_of(member), tensor, Access::update);
  }

  /// Makes a new tensor for an output. The call must have an operand already.
  template <class T>
  Tensor writes(T* Kernel::*member, TensorType type) const {
    const Tensor tensor = node_->operands.front().tensor.graph().temporary(std::move(type));
    writes(member, tensor);
    return tensor;
  }

  /// Makes an output like the input `like`, which the kernel can write over that input.
  template <class T, class U>
  Tensor writes_over(T* Kernel::*member, const U* Kernel::*like) const {
    const Tensor tensor = writes(member, type_of((*this)[like]));
    may_overwrite(member, like);
    return tensor;
  }

  /// Lets an output take the memory of an input of its size.
  template <class T, class U>
  void may_overwrite(T* Kernel::*output, const U* Kernel::*input) const {
    std::ranges::find(node_->operands, field_of(output), &Node::Operand::field)->may_overwrite =
        field_of(input);
  }

  /// Sets the gradient rule: rule(Call<Kernel> forward, Gradients&). It runs after fusion.
  template <class Rule>
  const Call& backward(Rule rule) const {
    node_->backward = [rule](Node& self, Gradients& gradients) { rule(Call(self), gradients); };
    return *this;
  }

 private:
  template <class Member>
  size_t field_of(Member member) const {
    const Kernel* kernel = operator->();
    return reinterpret_cast<const std::byte*>(&(kernel->*member)) -
           reinterpret_cast<const std::byte*>(kernel);
  }

  const Call& set(size_t field, Tensor tensor, Access access) const {
    const auto found = std::ranges::find(node_->operands, field, &Node::Operand::field);
    if (found != node_->operands.end()) {
      found->tensor = tensor;
    } else {
      node_->operands.push_back({field, tensor, access});
    }
    std::erase_if(node_->operands, [](const Node::Operand& operand) { return !operand.tensor; });
    return *this;
  }

  Node* node_;
};

/// Appends a call. Whatever it reads must have been emitted before.
template <class Kernel>
Call<Kernel> emit(Graph& graph, const Kernel& kernel) {
  return Call<Kernel>(graph.append(KernelCall(kernel)));
}

}  // namespace kiln
