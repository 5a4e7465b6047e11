// A batch norm or a bias, its activation, a gate and a tail, in the passes of kernels/gate.h. The pattern is
// a product with anything that is the same at all of an image's pixels, so a user's formula is fused too.
#include "kernels/gate.h"
#include "passes/image_pool.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/tails.h"

namespace kiln {
namespace {

struct Gated {
  ops::Affine affine;
  Activation inner;
  Tensor gate, offset;
  Tail tail;
  // Only if the gate's input is pooled too. The gradient then ends in the Pooled op, which comes later in
  // backward. It gets g as the gradient of the `link`, a tensor that is never computed.
  Tensor link, pooled;
  bool squares = false;
  Tensor direct;

  kernels::ImageMatrices matrices() const {
    const Shape& shape = affine.x.shape();
    return kernels::ImageMatrices::of(affine.x.dtype(), static_cast<int>(shape[0]), shape[1] * shape[2],
                                      affine.x.channels());
  }

  Tensor by_part(int rows = 1) const {
    return affine.x.graph().temporary(
        {DType::fp32, {matrices().images, matrices().parts(), rows, affine.x.channels()}});
  }

  template <class K>
  const Call<K>& with_input(const Call<K>& call, bool reads_x = true) const {
    std::tie(call->matrices, call->inner) = std::tuple(matrices(), inner);
    return call.reads(&K::x, reads_x ? affine.x : Tensor())
        .reads(&K::scale, affine.scale)
        .reads(&K::shift, affine.shift);
  }

  bool dx_needs_x() const { return affine.is_norm() || !is_identity(inner) || squares; }

  // Returns g.
  Tensor first_pass(std::pair<Tensor, Tensor> terms, Gradients& gradients) const {
    using K = kernels::GateSums;
    const auto [dy, dy2] = terms;
    const bool activates = dy && !is_identity(tail.activation);
    const Draft call(K{.outer = activates ? tail.activation : Activation(), .squares = squares});
    with_input<K>(call, dx_needs_x() || activates || gradients.wanted(gate));
    call.reads(&K::mean, affine.mean).reads(&K::dy, dy).reads(&K::dy2, dy2);
    if (activates) call.reads(&K::gate, gate).reads(&K::offset, offset).reads(&K::residual, tail.residual);
    if (activates || dy2) call.writes_over(&K::g, like(dy), &K::dy);
    if (dy && gradients.wanted(gate)) call.writes(&K::d_gate, by_part());
    if (dy && gradients.wanted(offset)) call.writes(&K::d_offset, by_part());
    record_launch(call.writes_if_read(&K::direct, direct).writes_if_read(&K::pooled, pooled));
    if (const Tensor parts = call[&K::d_gate]) gradients.add(gate, sum(parts, {1}, true));
    if (const Tensor parts = call[&K::d_offset]) gradients.add(offset, sum(parts, {0, 1, 2}));
    return call[&K::g] ? call[&K::g] : dy;
  }

  void second_pass(Tensor g, Tensor d_sums, Gradients& gradients) const {
    using K = kernels::GateGradient;
    const Tensor totals = sum(d_sums ? direct * gate + pooled * d_sums : direct * gate, {0, 1});
    const Tensor corrections = affine.finish_sums(affine.shift, totals, gradients);  // As of one row.
    const Draft call(K{.squares = squares});
    with_input<K>(call, dx_needs_x()).reads(&K::mean, affine.mean).reads(&K::corrections, corrections);
    call.reads(&K::gate, gate).reads(&K::d_sums, d_sums).reads(&K::g, g);
    record_launch(call.writes_over(&K::dx, like(affine.x), dx_needs_x() ? &K::x : &K::g));
    gradients.add(affine.x, call[&K::dx]);
  }

  std::string head() const { return ops::ChannelAffine{affine}.name() + Tail{.activation = inner}.suffix(); }
  std::string name() const { return head() + "+gate" + (offset ? "+bias" : "") + tail.suffix(); }
  Tensors outputs() const { return {tail.y}; }

  Tensors inputs() const {
    Tensors all = affine.tensors();
    all.insert(all.end(), {gate, offset, tail.residual, link});
    return all;
  }

  void gradient(Gradients& gradients) const {
    const Tensor g = first_pass(gradients.terms_of(tail.y), gradients);
    gradients.add(tail.residual, g);
    link ? gradients.add(link, g) : second_pass(g, {}, gradients);
  }

  void lower() const {
    using K = kernels::GateImages;
    const auto call = emit(gate.graph(), K{.outer = tail.activation});
    with_input(call).reads(&K::gate, gate).reads(&K::offset, offset).reads(&K::residual, tail.residual);
    call.writes_over(&K::y, tail.y, &K::x);
  }
};

struct Pooled {
  Gated gated;
  Tensor sums;

  std::string name() const { return gated.head() + "+image_sums"; }
  Tensors inputs() const { return gated.affine.tensors(); }
  Tensors outputs() const { return {sums, gated.link}; }

  void gradient(Gradients& gradients) const {
    const Tensor g = gradients.of(gated.link);
    if (!g) gated.first_pass({}, gradients);
    gated.second_pass(g, gradients.of(sums), gradients);
  }

  void lower() const {
    using K = kernels::ImageSums;
    gated.with_input(emit(sums.graph(), K{.squares = gated.squares})).writes(&K::sums, sums);
  }
};

// A product of `x` with something that lacks the axes of the pixels.
struct Gating {
  Tensor factor, result;
};

std::optional<Gating> gating_in(const OpNode* reader, Tensor x) {
  const auto* chain = reader->as<ops::Chain>();
  const Tensor factor = chain != nullptr ? chain->factor_on(x) : Tensor();
  if (!factor) return std::nullopt;
  Shape shape = factor.shape();
  shape.insert(shape.begin(), x.shape().size() - shape.size(), 1);
  return shape[1] * shape[2] == 1 ? std::optional(Gating{factor, chain->results[0]}) : std::nullopt;
}

// Their product as fp32 [images, 1, 1, channels], which is the one form that the kernels take.
Tensor gate_of(const Tensors& factors, Tensor x) {
  Formula formula;
  Expression value = formula.load(factors[0]);
  for (size_t i = 1; i < factors.size(); ++i)
    value = formula.apply(kernels::Code::multiply, value, formula.load(factors[i]));
  const Tensor gate = x.graph().temporary({DType::fp32, {x.shape()[0], 1, 1, x.channels()}});
  return record(ops::chain_of("gate", formula, value, gate)).results[0];
}

void fuse_gate(const ops::AffineTail& head) {
  const Tensor a = head.tail.y;
  Graph& graph = a.graph();
  const Shape& shape = a.shape();
  if (head.tail.residual || graph.is_exposed(a) || shape.size() != 4 || shape[1] * shape[2] == 1 ||
      a.channels() % 8 != 0 || shape[0] > kernels::kMaxGridSide)
    return;
  const std::optional<ImagePool> pool = ImagePool::of(a);
  const std::vector<const OpNode*>& readers = graph.ops().readers(a);
  if (readers.size() != (pool ? 2 : 1)) return;
  std::optional<Gating> next = gating_in(readers.front(), a);
  if (!next) next = gating_in(readers.back(), a);
  if (!next) return;

  constexpr size_t kMostFactors = 4;
  Tensors factors;
  Tensor y;
  while (next && factors.size() < kMostFactors) {
    factors.push_back(next->factor);
    y = next->result;
    next = has_one_use(y) ? gating_in(graph.ops().readers(y)[0], y) : std::nullopt;
  }
  Gated op{.affine = head.affine, .inner = head.tail.activation, .tail = Tail::after(y)};
  if (const auto* bias = sole_reader<ops::AffineTail>(y);
      bias != nullptr && bias->affine.x == y && !bias->affine.is_norm())
    std::tie(op.offset, op.tail) = std::tie(bias->affine.shift, bias->tail);

  graph.ops().insert_before(graph.ops().producer(op.tail.y));
  op.gate = gate_of(factors, a);
  op.direct = op.by_part(2);
  if (pool) {
    std::tie(op.link, op.pooled, op.squares) = std::tuple(like(a), op.by_part(2), pool->squares);
    graph.ops().insert_before(graph.ops().producer(a));
    pool->take_from(record(Pooled{op, op.by_part()}).sums);
  }
  replace(op);
}

}  // namespace

void fuse_gates(Graph& graph) { for_each_op<ops::AffineTail>(graph, fuse_gate); }

}  // namespace kiln
