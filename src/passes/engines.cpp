// Arranges a graph's convolutions for the GPU's libraries. An engine takes over some of the launches of a
// batch norm and leaves it the others, so these patterns match launches and not ops.
#include "graph/call.h"
#include "kernels/channel_totals.h"
#include "kernels/fused_convolution.h"
#include "passes/passes.h"

namespace kiln {
namespace {

using kernels::AffineGradients;
using kernels::BatchNormGradient;
using kernels::ChannelAffine;
using kernels::ChannelMoments;
using kernels::Convolution;
using kernels::ConvPass;
using kernels::ConvProblem;
using kernels::RawMoments;
using Coefficients = kernels::BatchNormCoefficients;
using Fused = kernels::FusedConvolution;
using Sums = kernels::ChannelGradientSums;

std::vector<LaunchNode*> readers_of(Tensor tensor) {
  std::vector<LaunchNode*> readers;
  for (LaunchNode& node : tensor.graph().launches()) {
    for (const LaunchNode::Operand& operand : node.operands) {
      if (operand.tensor == tensor && operand.access != Access::write) readers.push_back(&node);
    }
  }
  return readers;
}

template <class Kernel>
std::optional<Call<Kernel>> first_reader(Tensor tensor) {
  for (LaunchNode* node : readers_of(tensor)) {
    if (const auto call = Call<Kernel>::match(*node)) return call;
  }
  return std::nullopt;
}

bool is_pass(const LaunchNode& node, ConvPass pass) {
  if (const auto* fused = node.call.as<Fused>()) return fused->problem.pass == pass;
  const auto* plain = node.call.as<Convolution>();
  return plain != nullptr && plain->pass == pass;
}

// The launch that a batch norm's scale comes from, which knows all of its other vectors.
Call<Coefficients> norm_of(Tensor scale) { return Call<Coefficients>(*writer_of(scale)); }

// Turns a Convolution into a FusedConvolution with the same operands, for the caller to add the others.
Call<Fused> fuse_convolution(LaunchNode& node, const ConvProblem& problem) {
  LaunchNode before =
      std::exchange(node, {.call = KernelCall(Fused{.problem = problem}), .layer = node.layer});
  const Call<Convolution> plain(before);
  return Call<Fused>(node)
      .reads(&Fused::x, plain[&Convolution::x])
      .reads(&Fused::filter, plain[&Convolution::filter])
      .reads(&Fused::y, plain[&Convolution::y])
      .writes(&Fused::result, plain[&Convolution::result]);
}

// Has a kernel of channel_totals.h read an engine's finished sums, as the partials of a single row group.
template <class Totals>
void take_sums(Call<Totals> totals, Tensor sums) {
  totals->matrix.rows = 1;
  totals.reads(&Totals::partials, sums);
  if constexpr (requires { &Totals::pivot; }) totals.reads(&Totals::pivot, {});
}

// A batch norm and ReLU whose result only one convolution reads, in forward and for its filter gradient.
struct Prologue {
  Call<ChannelAffine> affine;
  LaunchNode* filter_gradient;  // Null if the filter is frozen.
};

std::optional<Prologue> prologue_of(Call<Convolution> conv) {
  const Tensor x = conv[&Convolution::x];
  Graph& graph = x.graph();
  const auto producer = writer_of(x);
  const auto affine =
      producer != graph.launches().end() ? Call<ChannelAffine>::match(*producer) : std::nullopt;
  if (!affine || graph.value(x).home || !is_relu((*affine)->activation)) return std::nullopt;
  if (!(*affine)[&ChannelAffine::scale] || (*affine)[&ChannelAffine::residual]) return std::nullopt;
  if ((*affine)->matrix.channels != conv->shape.in_channels) return std::nullopt;  // A reshape lies between.
  const std::vector<LaunchNode*> readers = readers_of(x);
  if (readers.size() == 1) return Prologue{*affine, nullptr};
  if (readers.size() > 2 || !is_pass(*readers[1], ConvPass::filter_gradient)) return std::nullopt;
  return Prologue{*affine, readers[1]};
}

void take_prologue(const Prologue& prologue, Call<Fused> forward) {
  const Tensor x = prologue.affine[&ChannelAffine::x];
  const Call<Coefficients> norm = norm_of(prologue.affine[&ChannelAffine::scale]);
  const Tensor scale = norm.writes(&Coefficients::narrow_scale, {x.dtype(), {norm->matrix.channels}});
  const Tensor shift = norm.writes(&Coefficients::narrow_shift, type_of(scale));
  const auto normalize = [&](Call<Fused> call) {
    call.reads(&Fused::x, x).reads(&Fused::scale, scale).reads(&Fused::shift, shift);
  };
  normalize(forward);
  if (prologue.filter_gradient == nullptr) return;
  normalize(fuse_convolution(
      *prologue.filter_gradient,
      {.pass = ConvPass::filter_gradient, .shape = forward->problem.shape, .prologue = true}));
}

// cuDNN has a prologue only together with the statistics.
void fuse_forward(Call<Convolution> conv, EngineAdvisor& engines) {
  const auto moments = first_reader<ChannelMoments>(conv[&Convolution::result]);
  if (!moments || (*moments)->matrix.channels != conv->shape.out_channels) return;
  const ConvProblem measuring{.pass = ConvPass::forward, .shape = conv->shape, .sums = true};
  ConvProblem whole = measuring;
  whole.prologue = true;
  const auto prologue = conv->shape.dtype != DType::fp32 ? prologue_of(conv) : std::nullopt;
  const bool normalizes = prologue && engines.recommends(whole);
  if (!engines.recommends(measuring) && !normalizes) return;

  const Call<Fused> fused = fuse_convolution(conv.node(), normalizes ? whole : measuring);
  if (normalizes) take_prologue(*prologue, fused);
  const Tensor sums = fused.writes(&Fused::sums, {DType::fp32, {2 * measuring.shape.out_channels}});
  const Tensor partials = (*moments)[&ChannelMoments::partials];
  if (const auto local = first_reader<Coefficients>(partials)) take_sums(*local, sums);
  if (const auto pooled = first_reader<RawMoments>(partials)) take_sums(*pooled, sums);
}

void fuse_data_gradient(Call<Convolution> conv, EngineAdvisor& engines) {
  const Tensor dy = conv[&Convolution::result];
  const auto sums = first_reader<Sums>(dy);
  const auto dx = first_reader<BatchNormGradient>(dy);
  // With no g of its own, a batch norm has neither a residual nor a second gradient.
  if (!sums || !dx || readers_of(dy).size() > 2 || !is_relu((*sums)->activation) || (*sums)[&Sums::g]) return;
  if ((*sums)->matrix.channels != conv->shape.in_channels) return;
  if (dy.graph().is_exposed(dy)) return;  // The engine leaves the gradient from before the ReLU there.
  const ConvProblem problem{.pass = ConvPass::data_gradient, .shape = conv->shape, .sums = true};
  if (!engines.recommends(problem)) return;

  const Call<Coefficients> norm = norm_of((*sums)[&Sums::scale]);
  const Call<Fused> fused = fuse_convolution(conv.node(), problem);
  fused.reads(&Fused::x, (*sums)[&Sums::x])
      .reads(&Fused::mean, norm[&Coefficients::mean])
      .reads(&Fused::inverse_deviation, norm[&Coefficients::inverse_deviation])
      .reads(&Fused::gamma, norm[&Coefficients::gamma])
      .reads(&Fused::beta, norm[&Coefficients::beta])
      .writes(&Fused::spare, {DType::fp32, {3 * dy.channels()}});
  const auto totals = first_reader<AffineGradients>((*sums)[&Sums::partials]).value();
  take_sums(totals, fused.writes(&Fused::sums, {DType::fp32, {2 * dy.channels()}}));
  totals->standardized = true;
  (*dx)->activation = {};
}

}  // namespace

void announce_convolutions(Graph& graph) {
  EngineAdvisor* engines = graph.options().target.engines;
  if (engines == nullptr) return;
  for (LaunchNode& node : graph.launches()) {
    if (const auto conv = Call<Convolution>::match(node))
      engines->recommends({(*conv)->pass, (*conv)->shape});
  }
}

void use_fused_engines(Graph& graph) {
  EngineAdvisor* engines = graph.options().target.engines;
  if (engines == nullptr) return;
  for (LaunchNode& node : graph.launches()) {
    const auto conv = Call<Convolution>::match(node);
    if (!conv) continue;
    if (is_pass(node, ConvPass::forward))
      fuse_forward(*conv, *engines);
    else if (is_pass(node, ConvPass::data_gradient))
      fuse_data_gradient(*conv, *engines);
  }
  prune(graph);  // The passes that have been taken over.
}

void overlap_filter_gradients(Graph& graph) {
  std::list<LaunchNode>& nodes = graph.launches();
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    if (!is_pass(*node, ConvPass::filter_gradient) || node->stream == Stream::side) continue;
    node->stream = Stream::side;
    const auto next = std::next(node);
    if (next != nodes.end() && is_pass(*next, ConvPass::data_gradient)) nodes.splice(node, nodes, next);
  }
}

}  // namespace kiln
