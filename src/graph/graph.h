// A step being compiled: its tensors, the ops that a trace records, and the launches that those are lowered
// to.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "base/check.h"
#include "graph/op_graph.h"
#include "kiln/scope.h"
#include "runtime/program.h"

namespace kiln {

struct TensorType {
  DType dtype;
  Shape shape;

  size_t bytes() const { return size_of(dtype) * elements(shape); }
  bool operator==(const TensorType&) const = default;
};

inline TensorType type_of(Tensor tensor) { return {tensor.dtype(), tensor.shape()}; }

/// `count` structs that only a kernel looks into.
template <class Record>
TensorType records(int64_t count) {
  return {DType::uint8, {count, sizeof(Record)}};
}

struct Value {
  TensorType type;
  /// Where it lives. A temporary has no home until the arena is laid out.
  std::optional<Span> home = {};
  /// Whether it must be computed though it has no home yet, so that no fusion may swallow it.
  bool kept = false;
  /// Once ops are lowered: the tensor whose elements it shows under another shape, if there is one.
  Tensor view_of = {};
};

/// One call of a kernel.
struct LaunchNode {
  struct Operand {
    size_t field;  ///< Where its pointer goes in the kernel's struct.
    Tensor tensor;
    Access access;
    /// For an output: the field of an input whose memory it may take, if this is that input's last use.
    std::optional<size_t> may_overwrite = {};
    /// For an output: whether the kernel can do without it, if nothing reads it.
    bool optional = false;
  };

  KernelCall call;
  std::vector<Operand> operands;
  std::string layer;
  Stream stream = Stream::compute;
  /// Runs as soon as its operands allow, not where it was emitted.
  bool urgent = false;
  /// Belongs to Program::setup.
  bool setup = false;

  /// What it reads and what it writes. An operand that it updates is in both.
  Tensors inputs() const;
  Tensors outputs() const;
  /// Takes another's kernel and operands, and keeps its own layer and place.
  void become(const LaunchNode& other) { std::tie(call, operands) = std::tie(other.call, other.operands); }
};

struct ParameterSpec {
  std::string name;
  Shape shape;
  Role role;
  Init init;
  /// For the matrix of a Dense that was given a feature map: how many pixels its columns go through.
  int64_t pixels = 1;
};

struct TracedParameter {
  ParameterSpec spec;
  Tensor tensor;
  bool frozen = false;
  /// For a statistic: the batch's value, from each place where the layer was used.
  std::vector<Tensor> observations;
};

struct TraceOptions {
  DType precision = DType::fp32;
  bool training = false;
  Target target;
  std::optional<float> bn_epsilon = {};
  /// How many ranks pool their batch statistics; 0 for no pooling.
  int sync_bn_ranks = 0;
  /// Picks, by name, the parameters that training leaves alone.
  std::function<bool(const std::string&)> frozen;
  /// While it is above 0, each BatchNorm uses another set of parameters, timm's `aux_bn.<this - 1>`.
  int batch_norm_split = 0;

  float batch_norm_epsilon() const { return bn_epsilon.value_or(1e-5F); }
};

class Graph {
 public:
  explicit Graph(TraceOptions options) : options_(std::move(options)) {}
  Graph(const Graph&) = delete;  // Tensors point here.
  Graph& operator=(const Graph&) = delete;

  TraceOptions& options() { return options_; }

  Tensor temporary(TensorType type);
  /// A tensor at a fixed place, `offset` bytes into a region.
  Tensor at(Region region, size_t offset, TensorType type);
  /// A tensor that the host supplies for each run.
  Tensor input(TensorType type);
  /// If `records` is an input, has the host call check(index, record) on each before a run, which can throw.
  template <class Record, class Check>
  void check_before_run(Tensor records, Check check) {
    add_input_check(records, [check, count = type_of(records).bytes() / sizeof(Record)](const void* values) {
      for (size_t i = 0; i < count; ++i) {
        Record record;
        std::memcpy(&record, static_cast<const std::byte*>(values) + i * sizeof record, sizeof record);
        check(i, record);
      }
    });
  }
  /// Has the host read `tensor` back after each run.
  void output(Tensor tensor);
  /// A tensor whose content is known now.
  Tensor constant(TensorType type, std::span<const std::byte> content);
  template <class Record>
  Tensor table(const std::vector<Record>& items) {
    return constant(records<Record>(std::ssize(items)), std::as_bytes(std::span(items)));
  }
  /// The kernels::NoiseKey of a run. Whoever compiles a graph that draws noise gives this a home.
  Tensor noise_key();
  /// A new number for each op that draws noise.
  uint32_t next_noise_site() { return noise_sites_++; }
  /// The counters that kernels which finish a sum in their last block share.
  Tensor ticket(int64_t count = 1) { return at(Region::ticket, 0, {DType::int32, {count}}); }

  /// Declares a parameter, or finds the one of that name.
  Tensor parameter(const ParameterSpec& spec);
  /// Null if `tensor` is not a parameter.
  TracedParameter* find_parameter(Tensor tensor);

  Value& value(Tensor tensor) { return values_[tensor.id()]; }
  /// Has `tensor` computed, whatever is fused.
  void keep(Tensor tensor) { value(tensor).kept = true; }
  /// Whether anything but the graph's own ops may look at `tensor`.
  bool is_exposed(Tensor tensor) { return value(tensor).kept || value(tensor).home; }
  /// The tensor that holds the elements of `tensor`: itself, unless it is a view.
  Tensor storage_of(Tensor tensor) { return value(tensor).view_of ? value(tensor).view_of : tensor; }
  size_t value_count() const { return values_.size(); }
  std::deque<TracedParameter>& parameters() { return parameters_; }
  const std::deque<TracedParameter>& parameters() const { return parameters_; }
  const std::vector<std::byte>& constants() const { return constants_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<InputCheck>& input_checks() const { return input_checks_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }

  /// Those that are not lowered yet.
  OpGraph& ops() { return ops_; }
  const OpGraph& ops() const { return ops_; }
  /// In the order that they run, which is ahead of all the ops.
  std::list<LaunchNode>& launches() { return launches_; }
  const std::list<LaunchNode>& launches() const { return launches_; }

  /// The layer that new ops, launches and errors are attributed to.
  const std::string& layer() const { return layer_; }
  void set_layer(std::string layer) { layer_ = std::move(layer); }

  /// For ops to reject their arguments; the message gains the layer's name.
  template <class... Args>
  void check(bool condition, fmt::format_string<Args...> format, Args&&... args) const {
    if (condition) return;
    fail("{}{}{}", layer_, layer_.empty() ? "" : ": ", fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  void add_input_check(Tensor tensor, std::function<void(const void*)> check);

  TraceOptions options_;
  std::deque<Value> values_;
  OpGraph ops_;
  std::list<LaunchNode> launches_;
  std::deque<TracedParameter> parameters_;
  std::vector<Tensor> inputs_;
  std::vector<InputCheck> input_checks_;
  std::vector<Tensor> outputs_;
  std::vector<std::byte> constants_;
  Tensor noise_key_;
  uint32_t noise_sites_ = 0;
  size_t input_bytes_ = 0;
  size_t output_bytes_ = 0;
  std::string layer_;
};

/// A new tensor of the same type and shape.
inline Tensor like(Tensor tensor) { return tensor.graph().temporary(type_of(tensor)); }

/// Adds an op to the graph of its outputs, and returns it.
template <class Op>
Op record(Op op) {
  const Tensors outputs = op.outputs();
  Graph& graph = std::ranges::find_if(outputs, [](Tensor output) { return bool(output); })->graph();
  graph.ops().insert(OpNode(op, graph.layer()));
  return op;
}

}  // namespace kiln
