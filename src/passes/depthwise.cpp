// kiln's own depthwise convolution, which takes in the passes on either side of it.
#include "kernels/depthwise.h"

#include "ops/convolution.h"
#include "passes/image_pool.h"
#include "passes/launches.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/tails.h"

namespace kiln {
namespace {

using kernels::DepthwiseBackward;
using kernels::DepthwiseShape;

Tensor partials_of(Graph& graph, const DepthwiseShape& shape) {
  return graph.temporary({DType::fp32, {shape.summed().partial_count()}});
}

// A scale and a shift with their activation, if `affine` has a shift.
struct Side {
  ops::Affine affine;
  Activation activation;

  std::string name() const {
    return ops::ChannelAffine{affine}.name() + Tail{.activation = activation}.suffix();
  }
  std::optional<Activation> if_any() const { return affine.shift ? std::optional(activation) : std::nullopt; }
};

struct Depthwise {
  ops::Conv conv;  // Its x is that of `before`, and its y the result of `after`.
  Side before, after;
  Tensor pivot, partials, image_sums;

  DepthwiseShape shape() const { return DepthwiseShape::of(conv.shape, bool(image_sums)); }

  std::string name() const {
    return (before.if_any() ? before.name() + "+" : "") + "depthwise_" + conv.name() +
           (after.if_any() ? "+" + after.name() : "");
  }
  std::string attributes() const { return conv.attributes(); }
  double flops() const { return conv.flops(); }
  Tensors outputs() const { return {conv.y, pivot, partials, image_sums}; }

  Tensors inputs() const {
    Tensors all = before.affine.tensors();
    all.insert(all.end(), {conv.filter, after.affine.scale, after.affine.shift});
    return all;
  }

  void gradient(Gradients& gradients) const {
    using K = DepthwiseBackward;
    Graph& graph = conv.x.graph();
    const ops::Affine& affine = before.affine;
    const Draft call(K{.shape = shape(), .before = before.activation});
    call.reads(&K::x, conv.x).reads(&K::scale, affine.scale).reads(&K::shift, affine.shift);
    call.reads(&K::mean, affine.mean).reads(&K::filter, conv.filter).reads(&K::dy, gradients.of(conv.y));
    // At the start of a residual branch, x has the shortcut's gradient already.
    if (!affine.shift) call.reads(&K::addend, gradients.take(conv.x));
    call.writes_if_read(&K::g, like(conv.x))
        .writes_over(&K::g, call[&K::g], call[&K::addend] ? &K::addend : &K::x);
    if (affine.shift) call.writes_if_read(&K::partials, partials_of(graph, shape()));
    Shape by_group = conv.filter.shape();
    by_group.insert(by_group.begin(), shape().groups());
    record_launch(call.writes_if_read(&K::filter_partials, graph.temporary({DType::fp32, by_group})));

    Formula formula;
    const Expression term = formula.load(call[&K::filter_partials]);
    gradients.add(conv.filter,
                  record(ops::Chain("sum", by_group, formula, {term}, {like(conv.filter)})).results[0]);
    const Tensor corrections =
        affine.shift ? affine.finish_sums(shape().summed(), call[&K::partials], gradients) : Tensor();
    affine.add_dx(call[&K::g], {}, corrections, gradients);
  }

  void lower() const {
    using K = kernels::DepthwiseForward;
    const auto call =
        emit(conv.x.graph(), K{.shape = shape(), .before = before.activation, .after = after.activation});
    call.reads(&K::x, conv.x).reads(&K::scale, before.affine.scale).reads(&K::shift, before.affine.shift);
    call.reads(&K::filter, conv.filter)
        .reads(&K::y_scale, after.affine.scale)
        .reads(&K::y_shift, after.affine.shift);
    call.writes(&K::y, conv.y).writes(&K::pivot, pivot).writes(&K::partials, partials);
    call.writes(&K::image_sums, image_sums);
  }
};

// The op that takes the batch's statistics of `x`, if there is one.
const OpNode* measurer_of(Tensor x) {
  for (const OpNode* reader : x.graph().ops().readers(x)) {
    const auto* statistics = reader->as<ops::NormStatistics>();
    if (statistics != nullptr && statistics->norm.x == x && statistics->norm.count > 0) return reader;
  }
  return nullptr;
}

void fuse_depthwise(const ops::Conv& conv, bool will_differentiate, const DepthwiseTest& takes) {
  Graph& graph = conv.x.graph();
  Depthwise op{conv, {{.x = conv.x}}};
  if (const auto* head = producer<ops::AffineTail>(conv.x);
      head != nullptr && !head->tail.residual && has_one_use(conv.x)) {
    op.before = {head->affine, head->tail.activation};
    op.conv.x = head->affine.x;
  }
  // Not ahead of a backward pass, which needs the convolution's own result.
  if (const auto* next = sole_reader<ops::AffineTail>(conv.y);
      next != nullptr && !next->tail.residual && !will_differentiate) {
    op.after = {next->affine, next->tail.activation};
    op.conv.y = next->tail.y;
  }
  const OpNode* measurer = measurer_of(op.conv.y);
  if (!takes({conv.shape, op.before.if_any(), op.after.if_any(), measurer != nullptr, will_differentiate}))
    return;

  if (measurer != nullptr) {
    ops::NormStatistics statistics = *measurer->as<ops::NormStatistics>();
    statistics.pivot = op.pivot = graph.temporary(ops::per_channel(conv.y));
    statistics.partials = op.partials = partials_of(graph, op.shape());
    replace(op);
    return replace(OpNode(statistics, measurer->layer()));
  }
  const std::optional<ImagePool> pool = will_differentiate ? std::nullopt : ImagePool::of(op.conv.y);
  if (!pool || pool->squares) return replace(op);
  const DepthwiseShape by_image = DepthwiseShape::of(conv.shape, true);
  op.image_sums = graph.temporary({DType::fp32, {by_image.batch, by_image.parts, 1, by_image.channels}});
  replace(op);
  pool->take_from(op.image_sums);
}

}  // namespace

void use_own_depthwise(Graph& graph, bool will_differentiate, const DepthwiseTest& takes) {
  for_each_op<ops::Conv>(graph, [&](const ops::Conv& conv) {
    if (kernels::suits_depthwise(conv.shape)) fuse_depthwise(conv, will_differentiate, takes);
  });
}

void fuse_depthwise_bias_sums(Graph& graph) {
  using K = DepthwiseBackward;
  using Sums = kernels::ChannelGradientSums;
  using Totals = kernels::AffineGradients;
  for (auto node = graph.launches().begin(); node != graph.launches().end();) {
    const auto sums = Call<Sums>::match(*node++);
    if (!sums || (*sums)[&Sums::g] || (*sums)[&Sums::x] || !is_identity((*sums)->activation)) continue;
    const auto call = writer<K>((*sums)[&Sums::dy]);
    const auto totals = first_reader<Totals>((*sums)[&Sums::partials]);
    if (!call || !totals || (*call)[&K::partials] || !is_read_once((*sums)[&Sums::partials])) continue;
    if ((*call)->shape.channels != (*sums)->matrix.channels) continue;  // A reshape lies between.
    call->writes(&K::partials, partials_of(graph, (*call)->shape));
    totals->reads(&Totals::partials, (*call)[&K::partials])->matrix = (*call)->shape.summed();
    erase_launch(sums->node());
  }
}

}  // namespace kiln
