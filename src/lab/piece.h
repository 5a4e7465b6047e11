// Cuts a traced model into pieces that can run alone. A piece is one op, with whatever fusion joins to it,
// so it compiles both fused and unfused, and needs nothing but random tensors.
#pragma once

#include "graph/graph.h"
#include "harness/rig.h"
#include "kiln/task.h"

namespace kiln::lab {

using namespace harness;

struct Workload {
  /// Returns the results, of which the first has a gradient. A tensor that nothing writes is an input.
  std::function<std::vector<Tensor>(Graph&)> trace;
  TraceOptions options;
  /// What supplies the inputs that the trace declares, if it declares any.
  std::shared_ptr<const Task> task = nullptr;
  int batch = 0;
};

struct Piece {
  std::shared_ptr<const Workload> workload;
  std::vector<size_t> ops;  ///< Their places in the trace.
  /// Such as "batch_norm+add+relu". It ends in "+fork" if the result is used twice, and so has two gradients.
  std::string op = {};
  std::string shape = {};
  std::string layer = {};  ///< The first that has this op and shape.
  int uses = 1;            ///< How many do.
};

/// The distinct pieces, in order.
std::vector<Piece> cut(const Workload& workload);
Piece uncut(const Workload& workload);

inline constexpr const char* kForward = "forward";
inline constexpr const char* kBackward = "backward";

/// A piece and its gradients. Each instruction's layer is kForward or kBackward, and no two tensors share
/// memory, so any launch can be repeated.
struct PieceProgram {
  struct Input {
    Place values;
    std::optional<Init> init;  ///< Of a parameter.
    bool is_trained;           ///< Whether it should have a gradient.
    std::optional<Place> gradient = {};
  };

  struct Result {
    Place values;
    std::vector<Place> seeds = {};  ///< The terms of its gradient.
  };

  Program program;
  std::vector<Input> inputs;
  std::vector<Result> results;
  bool reads_batch = false;
};

PieceProgram compile(const Piece& piece, bool fused);

}  // namespace kiln::lab
