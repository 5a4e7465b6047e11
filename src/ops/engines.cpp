#include "ops/engines.h"

#include "ops/channelwise.h"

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

std::vector<Node*> readers_of(Tensor tensor) {
  std::vector<Node*> readers;
  for (Node& node : tensor.graph().nodes()) {
    for (const Node::Operand& operand : node.operands) {
      if (operand.tensor == tensor && operand.access != Access::write) readers.push_back(&node);
    }
  }
  return readers;
}

template <class Kernel>
std::optional<Call<Kernel>> first_reader(Tensor tensor) {
  for (Node* node : readers_of(tensor)) {
    if (const auto call = Call<Kernel>::match(*node)) return call;
  }
  return std::nullopt;
}

bool is_pass(const Node& node, ConvPass pass) {
  if (const auto* fused = node.call.as<Fused>()) return fused->problem.pass == pass;
  const auto* plain = node.call.as<Convolution>();
  return plain != nullptr && plain->pass == pass;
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
  Node* filter_gradient;  // Null if the filter is frozen.
};

std::optional<Prologue> prologue_of(Call<Convolution> conv) {
  const Tensor x = conv[&Convolution::x];
  Graph& graph = x.graph();
  const auto producer = producer_of(x);
  const auto affine = producer != graph.nodes().end() ? Call<ChannelAffine>::match(*producer) : std::nullopt;
  if (!affine || graph.value(x).home || !is_relu((*affine)->activation)) return std::nullopt;
  if (!(*affine)[&ChannelAffine::scale] || (*affine)[&ChannelAffine::residual]) return std::nullopt;
  const std::vector<Node*> readers = readers_of(x);
  if (readers.size() == 1) return Prologue{*affine, nullptr};
  if (readers.size() > 2 || !is_pass(*readers[1], ConvPass::filter_gradient)) return std::nullopt;
  return Prologue{*affine, readers[1]};
}

void take_prologue(const Prologue& prologue, Call<Fused> forward) {
  const Tensor x = prologue.affine[&ChannelAffine::x];
  const Call<Coefficients> norm = norm_of(prologue.affine[&ChannelAffine::scale]);
  const Tensor scale = norm.writes(&Coefficients::narrow_scale, {x.dtype(), {x.channels()}});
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
  if (!moments) return;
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

Call<Fused> fuse_convolution(Node& node, const ConvProblem& problem) {
  Node before = std::exchange(node, {.call = KernelCall(Fused{.problem = problem}), .layer = node.layer});
  const Call<Convolution> plain(before);
  return Call<Fused>(node)
      .reads(&Fused::x, plain[&Convolution::x])
      .reads(&Fused::filter, plain[&Convolution::filter])
      .reads(&Fused::y, plain[&Convolution::y])
      .writes(&Fused::result, plain[&Convolution::result]);
}

void announce_convolutions(Graph& graph) {
  EngineAdvisor* engines = graph.options().target.engines;
  if (engines == nullptr) return;
  prune(graph);
  for (Node& node : graph.nodes()) {
    if (const auto conv = Call<Convolution>::match(node))
      engines->recommends({(*conv)->pass, (*conv)->shape});
  }
}

void use_fused_engines(Graph& graph) {
  EngineAdvisor* engines = graph.options().target.engines;
  if (engines == nullptr) return;
  prune(graph);
  for (Node& node : graph.nodes()) {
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
  prune(graph);
  std::list<Node>& nodes = graph.nodes();
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    if (!is_pass(*node, ConvPass::filter_gradient) || node->stream == Stream::side) continue;
    node->stream = Stream::side;
    const auto next = std::next(node);
    if (next != nodes.end() && is_pass(*next, ConvPass::data_gradient)) nodes.splice(node, nodes, next);
  }
}

}  // namespace kiln
