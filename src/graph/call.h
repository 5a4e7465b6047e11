// How ops are lowered. Operands are named by the kernel's own fields, and from them follow the bytes that a
// launch moves, the order that it needs and the lifetimes of its buffers:
//
//   emit(x.graph(), Softmax{.shape = shape}).reads(&Softmax::x, x).writes(&Softmax::y, y);
#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace kiln {

/// A launch, seen as a call of `Kernel`.
template <class Kernel>
class Call {
 public:
  explicit Call(LaunchNode& node) : node_(&node) {}

  static std::optional<Call> match(LaunchNode& node) {
    return node.call.as<Kernel>() != nullptr ? std::optional(Call(node)) : std::nullopt;
  }

  Kernel* operator->() const { return node_->call.as<Kernel>(); }
  const Kernel& kernel() const { return *operator->(); }
  LaunchNode& node() const { return *node_; }

  /// The tensor in a field, or none.
  template <class T>
  Tensor operator[](T* Kernel::*member) const {
    const auto found = std::ranges::find(node_->operands, field_of(member), &LaunchNode::Operand::field);
    return found == node_->operands.end() ? Tensor() : found->tensor;
  }

  // These replace what the field held; an empty tensor leaves the operand out.
  template <class T>
  const Call& reads(const T* Kernel::*member, Tensor tensor) const {
    return set(field_of(member), tensor, Access::read);
  }

  /// For an array of operands.
  template <class T, size_t kCount>
  const Call& reads(const T* (Kernel::*members)[kCount], size_t index, Tensor tensor) const {
    return set(field_of(members) + index * sizeof(T*), tensor, Access::read);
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

  /// For a pointer anywhere in this call's kernel: in a base, or in an array.
  template <class T>
  const Call& uses(T*& pointer, Tensor tensor, Access access) const {
    return set(
        reinterpret_cast<const std::byte*>(&pointer) - reinterpret_cast<const std::byte*>(operator->()),
        tensor, access);
  }

  /// Makes a new tensor for an output. The call must have an operand already.
  template <class T>
  Tensor writes(T* Kernel::*member, TensorType type) const {
    const Tensor tensor = node_->operands.front().tensor.graph().temporary(std::move(type));
    writes(member, tensor);
    return tensor;
  }

  /// For what only backward needs. It is left out if nothing reads it.
  template <class T>
  const Call& writes_if_read(T* Kernel::*member, Tensor tensor) const {
    writes(member, tensor);
    if (tensor) operand(member).optional = true;
    return *this;
  }

  /// For an output that may take the memory of `input`, which has its size.
  template <class T, class U>
  const Call& writes_over(T* Kernel::*member, Tensor tensor, const U* Kernel::*input) const {
    writes(member, tensor);
    if (tensor)
      operand(member).may_overwrite = (*this)[input] ? std::optional(field_of(input)) : std::nullopt;
    return *this;
  }

  /// Makes `member`, which lies in this call's kernel, a copy of another call's kernel, with its operands.
  template <class Part>
  void embed(Part& member, const Call<Part>& part) const {
    member = part.kernel();
    const size_t start = reinterpret_cast<std::byte*>(&member) - reinterpret_cast<std::byte*>(operator->());
    for (LaunchNode::Operand operand : part.node().operands) {
      operand.field += start;
      if (operand.may_overwrite) *operand.may_overwrite += start;
      node_->operands.push_back(operand);
    }
  }

  /// Where a member lies in the kernel's struct.
  template <class Member>
  size_t field_of(Member member) const {
    const Kernel* kernel = operator->();
    return reinterpret_cast<const std::byte*>(&(kernel->*member)) -
           reinterpret_cast<const std::byte*>(kernel);
  }

 private:
  template <class Member>
  LaunchNode::Operand& operand(Member member) const {
    return *std::ranges::find(node_->operands, field_of(member), &LaunchNode::Operand::field);
  }

  const Call& set(size_t field, Tensor tensor, Access access) const {
    const auto found = std::ranges::find(node_->operands, field, &LaunchNode::Operand::field);
    if (found != node_->operands.end()) {
      found->tensor = tensor;
    } else {
      node_->operands.push_back({field, tensor, access});
    }
    std::erase_if(node_->operands, [](const LaunchNode::Operand& operand) { return !operand.tensor; });
    return *this;
  }

  LaunchNode* node_;
};

/// Appends a call. Whatever it reads must have been emitted before.
template <class Kernel>
Call<Kernel> emit(Graph& graph, const Kernel& kernel) {
  return Call<Kernel>(
      graph.launches().emplace_back(LaunchNode{.call = KernelCall(kernel), .layer = graph.layer()}));
}

/// A launch that is in no graph yet, for an op to hold.
template <class Kernel>
class Draft : private LaunchNode, public Call<Kernel> {
 public:
  explicit Draft(const Kernel& kernel)
      : LaunchNode{.call = KernelCall(kernel)}, Call<Kernel>(static_cast<LaunchNode&>(*this)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
};

namespace ops {

/// An op that is one launch and has no gradient, as the kernels of gradient rules are.
struct OneLaunch {
  LaunchNode launch;

  std::string name() const { return std::string(launch.call.name()); }
  Tensors inputs() const { return launch.inputs(); }

  /// Not what it only updates, such as the ticket, which is no value.
  Tensors outputs() const {
    Tensors written = launch.outputs();
    for (const Tensor input : inputs()) std::erase(written, input);
    return written;
  }

  void lower() const {
    Graph& graph = launch.operands.front().tensor.graph();
    graph.launches().emplace_back(launch).layer = graph.layer();
  }
};

}  // namespace ops

/// Records a Draft as an op: record_launch(Draft(kernel).reads(...).writes(...)).
template <class Kernel>
void record_launch(const Call<Kernel>& draft) {
  record(ops::OneLaunch{draft.node()});
}

}  // namespace kiln
