// Reverse-mode differentiation. Each op's own rule records the ops of its gradient; this only runs the rules
// in order and adds up what reaches a tensor along several paths.
#pragma once

#include <span>

#include "graph/graph.h"

namespace kiln {

class Gradients {
 public:
  /// A term of a result's gradient.
  struct Seed {
    Tensor result;
    Tensor gradient;
  };

  /// Records the backward pass from the seeds, as far as `sources` need it.
  Gradients(std::span<const Seed> seeds, std::span<const Tensor> sources);

  /// The whole gradient of `tensor`, or none if no result depends on it.
  Tensor of(Tensor tensor);

  // For gradient rules.

  /// Whether any source lies behind `tensor`.
  bool wanted(Tensor tensor) const;
  /// Adds a term to the gradient of `tensor`.
  void add(Tensor tensor, Tensor term);
  /// The gradient as one or two terms, for a kernel that can add them as it reads.
  std::pair<Tensor, Tensor> terms_of(Tensor tensor);
  /// Removes the terms so far, for a kernel that adds them to its own. None if there are none.
  Tensor take(Tensor tensor);

 private:
  const Tensors& reduce_terms(Tensor tensor, size_t limit);

  std::vector<bool> wanted_;
  std::unordered_map<int, Tensors> terms_;
};

/// For each tensor of the graph, by its id: whether a gradient can flow from it to one of `sources`.
std::vector<bool> depends_on(const Graph& graph, std::span<const Tensor> sources);

}  // namespace kiln
