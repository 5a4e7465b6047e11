// Reverse-mode differentiation. Each node's own rule emits its backward nodes; this only runs the rules in
// order and adds up what reaches a tensor along several paths.
#pragma once

#include <span>

#include "graph/graph.h"

namespace kiln {

class Gradients {
 public:
  /// Emits the backward pass from `result`, whose gradient is `seed`, as far as `sources` need it.
  Gradients(Tensor result, Tensor seed, std::span<const Tensor> sources, bool fuse);

  /// The whole gradient of `tensor`, or none if the result does not depend on it.
  Tensor of(Tensor tensor);

  // For gradient rules.

  /// Whether any source lies behind `tensor`.
  bool wanted(Tensor tensor) const;
  /// Adds a term to the gradient of `tensor`.
  void add(Tensor tensor, Tensor term);
  /// The gradient as one or two terms, for a kernel that can add them as it reads.
  std::pair<Tensor, Tensor> terms_of(Tensor tensor);
  /// Whether rules may fold their work into other nodes.
  bool fusing() const { return fuse_; }

 private:
  void mark_wanted(Graph& graph, std::span<const Tensor> sources);
  bool has_gradient(const Node& node) const;
  const std::vector<Tensor>& reduce_terms(Tensor tensor, size_t limit);

  bool fuse_;
  std::vector<bool> wanted_;
  std::vector<std::vector<Tensor>> terms_;
};

}  // namespace kiln
