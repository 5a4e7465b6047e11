#include "lab/piece.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "ops/batch_norm.h"
#include "ops/chain.h"
#include "ops/rearrange.h"
#include "passes/passes.h"
#include "passes/pipeline.h"

namespace kiln::lab {
namespace {

bool is_floating(Tensor tensor) { return std::ranges::count(kPrecisions, tensor.dtype()) > 0; }

// A workload's ops before any fusion. Its tensors have the same ids each time that it is made.
struct Trace {
  explicit Trace(const Workload& workload) : graph(workload.options), results(workload.trace(graph)) {
    for (const Tensor result : results) graph.keep(result);
    move_stem_to_cells(graph);
    fold_layer_scales(graph);
    pad_channels_to_multiple(graph);
    Tensors trained;
    for (const OpNode& op : graph.ops()) {
      places.emplace(&op, ops.size());
      ops.push_back(&op);
      std::ranges::copy_if(op.inputs(), std::back_inserter(trained),
                           [&](Tensor in) { return is_trained(in); });
    }
    has_gradient = depends_on(graph, trained);
  }

  bool is_trained(Tensor tensor) {
    if (graph.ops().producer(tensor) != nullptr) return false;
    const TracedParameter* parameter = graph.find_parameter(tensor);
    if (parameter != nullptr) return parameter->spec.role != Role::statistic && !parameter->frozen;
    return is_floating(tensor) && !graph.value(tensor).home;
  }

  // Adds the ops behind `tensor` that went into `fused`, which is an op of another trace of the workload.
  void gather(const OpNode& fused, Tensor tensor, std::set<size_t>& members) {
    const OpNode* op = graph.ops().producer(tensor);
    if (op == nullptr) return;
    const bool is_input = std::ranges::count(fused.inputs(), tensor.id(), &Tensor::id) > 0;
    if ((is_input && op->as<ops::NormStatistics>() == nullptr) || !members.insert(places.at(op)).second)
      return;
    for (const Tensor input : op->inputs()) gather(fused, input, members);
  }

  struct Exit {
    Tensor tensor;
    int gradients;
  };

  // What the ops of `piece` leave for the rest. Backward never holds more than two terms of a gradient.
  std::vector<Exit> exits(const std::vector<size_t>& piece) const {
    std::vector<Exit> found;
    for (const size_t place : piece) {
      // A padded batch norm's mean and variance leave only for the running statistics, which no piece has.
      if (ops[place]->as<ops::NormStatistics>() != nullptr) continue;
      for (const Tensor output : ops[place]->outputs()) {
        std::vector<const OpNode*> outside = graph.ops().readers(output);
        std::erase_if(outside,
                      [&](const OpNode* op) { return std::ranges::binary_search(piece, places.at(op)); });
        if (!is_floating(output) || (outside.empty() && std::ranges::count(results, output) == 0)) continue;
        const auto rules = std::ranges::count_if(outside, &OpNode::has_gradient);
        const int terms = rules > 1 ? 2 : !outside.empty() || output == results[0] ? 1 : 0;
        found.push_back({output, has_gradient[output.id()] && ops[place]->has_gradient() ? terms : 0});
      }
    }
    return found;
  }

  Graph graph;
  Tensors results;
  std::vector<const OpNode*> ops;
  std::unordered_map<const OpNode*, size_t> places;
  std::vector<bool> has_gradient;
};

std::string shape_text(const Shape& in, const Shape& out) {
  const std::string text = in.empty() ? "1" : fmt::format("{}", fmt::join(in, "x"));
  return out == in || out.empty() ? text : fmt::format("{}->{}", text, fmt::join(out, "x"));
}

// Whether `op` takes a batch norm's statistics, or cuts the padding off one of them.
bool serves_statistics(Graph& graph, const OpNode& op) {
  const Tensors& inputs = op.inputs();
  const OpNode* source = inputs.size() == 1 ? graph.ops().producer(inputs[0]) : &op;
  return source != nullptr && source->as<ops::NormStatistics>() != nullptr;
}

class PieceCompiler {
 public:
  PieceCompiler(const Piece& piece, bool fused) : trace_(*piece.workload), exits_(trace_.exits(piece.ops)) {
    for (size_t place = 0; place < trace_.ops.size(); ++place) {
      if (!std::ranges::binary_search(piece.ops, place)) graph_.ops().erase(*trace_.ops[place]);
    }
    declare_inputs();
    declare_results();
    Purpose purpose{.update = [&](Graph&) { label_launches(); }};
    if (!seeds_.empty()) purpose.differentiate = [&](Graph&) { differentiate(); };
    result_.program = kiln::compile(
        graph_, {.fuse = fused, .reuse_memory = false, .own_depthwise = Choice::always}, purpose);
  }

  PieceProgram take() { return std::move(result_); }

 private:
  Place place_of(Tensor tensor) { return {graph_.value(tensor).home.value(), tensor.dtype()}; }

  void declare_inputs() {
    const Tensors batch = graph_.inputs();
    for (const OpNode& op : graph_.ops()) {
      for (const Tensor input : op.inputs()) {
        result_.reads_batch |= std::ranges::count(batch, input) > 0;
        if (graph_.ops().producer(input) != nullptr || graph_.value(input).home) continue;
        graph_.value(input).home = graph_.value(graph_.input(type_of(input))).home;
        if (is_floating(input)) inputs_.push_back(input);  // Or it is the key for noise, where zeros will do.
      }
    }
    std::ranges::sort(inputs_, {}, &Tensor::id);
    for (const Tensor input : inputs_) {
      const TracedParameter* parameter = graph_.find_parameter(input);
      result_.inputs.push_back({place_of(input),
                                parameter != nullptr ? std::optional(parameter->spec.init) : std::nullopt,
                                trace_.has_gradient[input.id()]});
    }
  }

  void declare_results() {
    for (const auto& [tensor, gradients] : exits_) {
      graph_.output(tensor);
      PieceProgram::Result& result = result_.results.emplace_back(PieceProgram::Result{place_of(tensor)});
      for (int term = 0; term < gradients; ++term) {
        seeds_.push_back({tensor, graph_.input(type_of(tensor))});
        result.seeds.push_back(place_of(seeds_.back().gradient));
      }
    }
  }

  void differentiate() {
    Tensors sources = inputs_;
    std::erase_if(sources, [&](Tensor input) { return !trace_.has_gradient[input.id()]; });
    Gradients gradients(seeds_, sources);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Tensor gradient = gradients.of(inputs_[i]);
      if (!gradient) continue;
      graph_.output(gradient);
      result_.inputs[i].gradient = place_of(gradient);
    }
  }

  // The forward pass ends with the last launch that writes a result.
  void label_launches() {
    const char* label = kBackward;
    for (auto launch = graph_.launches().rbegin(); launch != graph_.launches().rend(); ++launch) {
      for (const Trace::Exit& exit : exits_) {
        if (std::ranges::count(launch->outputs(), graph_.storage_of(exit.tensor)) > 0) label = kForward;
      }
      launch->layer = label;
    }
  }

  Trace trace_;
  Graph& graph_ = trace_.graph;
  std::vector<Trace::Exit> exits_;
  Tensors inputs_;
  std::vector<Gradients::Seed> seeds_;
  PieceProgram result_;
};

}  // namespace

std::vector<Piece> cut(const Workload& workload) {
  const auto shared = std::make_shared<const Workload>(workload);
  Trace plain(workload);
  Trace fused(workload);
  for (const Pass& pass :
       forward_passes({.own_depthwise = Choice::always}, {.differentiate = [](Graph&) {}})) {
    if (pass.applies) pass.run(fused.graph);
  }

  std::vector<Piece> pieces;
  for (const OpNode& op : fused.graph.ops()) {
    if (op.as<ops::Reshape>() != nullptr || serves_statistics(fused.graph, op)) continue;
    // What only finishes another op's sums is timed with that op.
    const auto is_new = [&](Tensor input) { return input.id() >= std::ssize(plain.has_gradient); };
    if (std::ranges::any_of(op.inputs(), is_new) && op.as<ops::Chain>() != nullptr) continue;
    std::set<size_t> members;
    plain.gather(op, Tensor(plain.graph, op.outputs().front().id()), members);
    Piece piece{shared, {members.begin(), members.end()}};
    const std::vector<Trace::Exit> exits = plain.exits(piece.ops);
    if (exits.empty()) continue;
    piece.op = op.name() + (exits[0].gradients > 1 ? "+fork" : "");
    piece.shape = shape_text(op.inputs().front().shape(), exits[0].tensor.shape());
    piece.layer = op.layer();
    const auto twin = std::ranges::find_if(
        pieces, [&](const Piece& other) { return other.op == piece.op && other.shape == piece.shape; });
    if (twin != pieces.end()) {
      ++twin->uses;
    } else {
      pieces.push_back(std::move(piece));
    }
  }
  return pieces;
}

Piece uncut(const Workload& workload) {
  Piece piece{std::make_shared<const Workload>(workload), std::vector<size_t>(Trace(workload).ops.size())};
  std::iota(piece.ops.begin(), piece.ops.end(), 0);
  return piece;
}

PieceProgram compile(const Piece& piece, bool fused) { return PieceCompiler(piece, fused).take(); }

}  // namespace kiln::lab
