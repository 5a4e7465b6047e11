// The passes that turn a trace into a program:
//   trace -> fuse -> differentiate (autograd.h) -> add collectives and the update -> compile
#pragma once

#include <span>

#include "graph/graph.h"

namespace kiln {

/// None of these changes a result beyond rounding.
struct CompileOptions {
  bool fuse = true;
  bool reuse_memory = true;
  bool poison = false;       ///< Fills each temporary with NaN after its last use.
  bool recompute = false;    ///< Keeps few activations, and has backward make the others again.
  bool side_stream = false;  ///< Runs each filter gradient beside the passes that follow it.
};

using NodeIterator = std::list<Node>::iterator;

/// The node that writes `tensor`, or the list's end.
NodeIterator producer_of(Tensor tensor);

/// The node that makes the only use of anything that `producer` writes, or the list's end.
NodeIterator sole_consumer(Graph& graph, NodeIterator producer, std::span<const Tensor> kept = {});

/// From `compile`, for a tensor of 2^31 elements or more, which not every engine of the libraries can index.
class TensorTooLarge : public Error {
 public:
  using Error::Error;
};

/// Lets each node absorb the only consumer of its result. The graph's outputs and `kept` stay computed.
void fuse(Graph& graph, std::span<const Tensor> kept = {});

/// For a differentiated graph whose forward pass ends at `loss`. Drops activations that backward reads, and
/// repeats the nodes that wrote them just before it does, to the same bits. With `sparingly` it takes only
/// the target's `repeated_share`; otherwise whatever makes the peak of memory lowest.
void recompute_activations(Graph& graph, Tensor loss, bool sparingly);

/// For inference: moves the nodes that depend on the weights alone to the program's set-up. Parameters must
/// have their homes by now.
void extract_setup(Graph& graph);

/// Prunes, schedules and places the graph. Parameters must have their homes by now.
Program compile(Graph& graph, const CompileOptions& options);

// The stages of `compile`, in order.

/// Drops the nodes whose results are never used.
void prune(Graph& graph);
/// Moves each urgent node up to just after the last one that it depends on.
void hoist_urgent(Graph& graph);
void poison_dead_values(Graph& graph);
/// Throws if a temporary is read before it is written.
void verify(Graph& graph);
/// Gives each temporary a home in the arena, sharing memory among those that are never live together.
void place_in_arena(Graph& graph, bool reuse_memory);
/// Marks the steps that must wait for another stream, from the memory that they really touch.
void order_streams(Program& program);

}  // namespace kiln
