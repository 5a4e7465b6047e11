// From a trace to a program.
#pragma once

#include "graph/graph.h"

namespace kiln {

/// What `observe` calls the graph before any pass.
inline constexpr std::string_view kTraced = "trace";

/// Where a rewrite applies: where the target gains by it, wherever it can, or nowhere.
enum class Choice { automatic, always, never };

/// None of these changes a result beyond rounding.
struct CompileOptions {
  bool fuse = true;
  bool reuse_memory = true;
  bool poison = false;       ///< Fills each temporary with NaN after its last use.
  bool recompute = false;    ///< Keeps few activations, and has backward make the others again.
  bool side_stream = false;  ///< Runs each filter gradient beside the passes that follow it.
  Choice gram_tails = Choice::automatic;
  Choice own_products = Choice::automatic;
  Choice own_depthwise = Choice::automatic;
  /// Is shown the graph as it was traced, and after each pass, run or not.
  std::function<void(std::string_view pass, const Graph&)> observe = {};
};

/// What the program is for, and the caller's own passes.
struct Purpose {
  /// A check runs ops as they are written. A model's step also gets the target's tuned engines.
  enum class Kind { check, training, inference };
  Kind kind = Kind::check;
  /// Records the gradients, and gives a home to whichever of them is wanted.
  std::function<void(Graph&)> differentiate = {};
  /// Where the forward pass ends. Without it, nothing is computed twice.
  Tensor loss = {};
  /// Emits the launches that follow backward: the collectives and the update.
  std::function<void(Graph&)> update = {};
};

struct Pass {
  std::string_view name;
  bool applies;
  std::function<void(Graph&)> run;
};

/// The passes that come before the gradients.
std::vector<Pass> forward_passes(const CompileOptions& options, const Purpose& purpose);
/// Those and all the others.
std::vector<Pass> pipeline(const CompileOptions& options, const Purpose& purpose);

/// Runs the pipeline. Parameters and results must have their homes by now.
Program compile(Graph& graph, const CompileOptions& options, const Purpose& purpose = {});

/// For a Purpose::update that records ops of the algebra: fuses and lowers them.
void lower_late_ops(Graph& graph, const CompileOptions& options);

/// Throws if an op or a launch reads a tensor before it is written.
void verify(Graph& graph);

/// From `compile`, for a tensor of 2^31 elements or more, which not every engine of the libraries can index.
class TensorTooLarge : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln
