// Pads channels to the target's multiple, and lets the padding run on from layer to layer. Parameters keep
// their shapes: each step pads copies of them, and cuts their gradients back.
//
// A padding channel is always finite, and the next filter has zeros for it. So it adds nothing, and its
// gradient is zero.
#include <unordered_map>

#include "kernels/elementwise.h"
#include "ops/batch_norm.h"
#include "ops/chain.h"
#include "ops/convolution.h"
#include "ops/pool.h"
#include "ops/rearrange.h"
#include "passes/launches.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace kiln {
namespace {

using kernels::FitMatrices;

void append_matrix(LaunchNode& launch, const FitMatrices::Matrix& matrix, Tensor x, Tensor y) {
  FitMatrices& kernel = *launch.call.as<FitMatrices>();
  const size_t start = offsetof(FitMatrices, matrices) + kernel.count * sizeof matrix;
  kernel.matrices[kernel.count++] = matrix;
  launch.operands.push_back({start + offsetof(FitMatrices::Matrix, x), x, Access::read});
  launch.operands.push_back({start + offsetof(FitMatrices::Matrix, y), y, Access::write});
}

// Pads or cuts a filter or a vector, at the end of its first axis and of its last.
struct Fit {
  static constexpr const char* kName = "fit";
  Tensor x, y;

  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const { gradients.add(x, record(Fit{gradients.of(y), like(x)}).y); }

  void lower() const {
    const auto rows = [](Tensor tensor) { return static_cast<int>(ops::matrix_of(tensor).rows); };
    append_matrix(emit(x.graph(), FitMatrices{}).node(),
                  {x.dtype(), rows(x), x.channels(), rows(y), y.channels()}, x, y);
  }
};

class Widening {
 public:
  explicit Widening(Graph& graph) : graph_(graph) {}

  void visit(const OpNode& op) {
    if (const auto* conv = op.as<ops::Conv>()) return widen(*conv);
    if (const auto* affine = op.as<ops::ChannelAffine>()) return widen(*affine);
    if (const auto* chain = op.as<ops::Chain>()) return widen(*chain);
    if (const auto* pool = op.as<ops::MaxPool>()) return widen(*pool);
    const auto* upsample = op.as<ops::Upsample>();
    if (upsample != nullptr && is_wide(upsample->x))
      redefine(upsample->y, upsample_nearest(wide(upsample->x), upsample->factor));
  }

 private:
  int64_t rounded(int64_t channels) const {
    const int multiple = graph_.options().target.channel_multiple;
    return kernels::ceil_div(channels, multiple) * multiple;
  }

  Tensor like_padded(Tensor x, bool first_axis_too = false) const {
    Shape shape = x.shape();
    shape.back() = rounded(shape.back());
    if (first_axis_too) shape.front() = rounded(shape.front());
    return graph_.temporary({x.dtype(), shape});
  }

  Tensor fitted(Tensor parameter) const {
    return parameter ? record(Fit{parameter, like_padded(parameter, true)}).y : Tensor();
  }

  bool is_wide(Tensor x) const { return x && wide_.contains(x.id()); }

  Tensor wide(Tensor x) {
    if (is_wide(x)) return wide_.at(x.id());
    const auto missing = static_cast<int>(rounded(x.channels()) - x.channels());
    return missing == 0 ? x : pad_channels(x, 0, missing);
  }

  // y becomes a slice, which goes with its last reader. One that is looked at must also get its gradient.
  void redefine(Tensor y, Tensor padded) {
    replace(ops::Slice{padded, y, static_cast<int>(y.shape().size()) - 1, 0});
    if (!graph_.is_exposed(y)) wide_[y.id()] = padded;
  }

  void widen(ops::Conv conv) {
    kernels::ConvShape& shape = conv.shape;
    const kernels::ConvShape before = shape;
    shape.in_channels = rounded(shape.in_channels);
    shape.out_channels = rounded(shape.out_channels);
    if (shape == before || shape.groups > 1) return;  // More channels would move the borders between groups.
    conv.x = wide(conv.x);
    conv.filter = fitted(conv.filter);
    if (shape.out_channels == before.out_channels) return replace(conv);
    const Tensor y = std::exchange(conv.y, like_padded(conv.y));
    redefine(y, record(conv).y);
  }

  void widen(const ops::ChannelAffine& op) {
    const ops::Affine& narrow = op.affine;
    if (!is_wide(narrow.x)) return;
    if (!narrow.is_norm()) return redefine(op.y, add_bias(wide(narrow.x), fitted(narrow.shift)));
    if (!(graph_.options().batch_norm_epsilon() > 0)) return;  // A channel of zeros would become NaN.

    const ops::NormStatistics old = *producer<ops::NormStatistics>(narrow.scale);
    graph_.ops().insert_before(graph_.ops().producer(narrow.scale));
    const Tensor gamma = fitted(narrow.gamma);
    const ops::Affine norm{wide(narrow.x),      like(gamma), like(gamma), gamma,
                           fitted(narrow.beta), like(gamma), like(gamma), narrow.count};
    const ops::NormStatistics statistics = record(ops::NormStatistics{
        norm, fitted(old.running_mean), fitted(old.running_var), old.unbiased_var ? like(gamma) : Tensor()});
    // These two are what the running statistics follow.
    graph_.keep(narrow.mean);
    replace(Fit{norm.mean, narrow.mean});
    if (old.unbiased_var) record(Fit{statistics.unbiased_var, old.unbiased_var});
    redefine(op.y, record(ops::ChannelAffine{norm, like(norm.x)}).y);
  }

  // Other formulas might divide by a padding channel, or sum over it.
  void widen(const ops::Chain& chain) {
    const Tensors inputs = chain.inputs();
    if (inputs.empty() || !is_wide(inputs[0])) return;
    if (const std::optional<Activation> activation = chain.as_activation())
      return redefine(chain.results[0], activate(wide(inputs[0]), *activation));
    if (const Tensor other = chain.added_to(inputs[0]); is_wide(other))
      redefine(chain.results[0], wide(inputs[0]) + wide(other));
  }

  void widen(const ops::MaxPool& narrow) {
    if (!is_wide(narrow.x)) return;
    ops::MaxPool pool{wide(narrow.x), like_padded(narrow.y), like_padded(narrow.winners), narrow.shape};
    pool.shape.channels = pool.x.channels();
    redefine(narrow.y, record(pool).y);
  }

  Graph& graph_;
  std::unordered_map<int, Tensor> wide_;
};

// Moves the matrices of `launches` into the first of each run of them.
void gather_into_first(const std::vector<LaunchNode*>& launches) {
  for (size_t i = 0; i < launches.size(); ++i) {
    LaunchNode& first = *launches[i - i % FitMatrices::kMaxCount];
    const LaunchNode& own = *launches[i];
    if (&own == &first) continue;
    append_matrix(first, own.call.as<FitMatrices>()->matrices[0], own.operands[0].tensor,
                  own.operands[1].tensor);
    erase_launch(own);
  }
}

}  // namespace

void pad_channels_to_multiple(Graph& graph) {
  if (graph.options().target.channel_multiple == 1) return;
  Widening widening(graph);
  // Copies, since the graph's own are replaced on the way.
  for (const OpNode& op : std::vector(graph.ops().begin(), graph.ops().end())) {
    const OpNode* place = graph.ops().producer(op.outputs().front());
    if (place == nullptr) continue;
    graph.ops().insert_before(place);
    graph.set_layer(op.layer());
    widening.visit(op);
  }
  graph.ops().insert_before(nullptr);
}

void batch_small_copies(Graph& graph) {
  std::vector<LaunchNode*> can_be_early;
  std::vector<LaunchNode*> can_be_late;
  for (LaunchNode& launch : graph.launches()) {
    if (launch.call.as<FitMatrices>() == nullptr) continue;
    if (writer_of(launch.operands[0].tensor) == graph.launches().end()) {
      can_be_early.push_back(&launch);
    } else if (readers_of(launch.operands[1].tensor).empty()) {
      can_be_late.push_back(&launch);
    }
  }
  std::ranges::reverse(can_be_late);
  gather_into_first(can_be_early);
  gather_into_first(can_be_late);
}

}  // namespace kiln
