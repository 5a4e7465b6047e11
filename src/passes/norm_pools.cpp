// A stem's batch norm, activation and max pool, without the full-size tensors between them.
#include "kernels/norm_pool.h"
#include "ops/pool.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/tails.h"

namespace kiln {
namespace {

struct NormPoolOp {
  ops::Affine norm;
  Activation activation;
  kernels::PoolShape shape;
  Tensor y, winners;
  Tensor chosen;  // The x of each winner. No other has a gradient, so the sums run on these.

  std::string name() const { return "batch_norm" + Tail{.activation = activation}.suffix() + "+max_pool"; }
  Tensors inputs() const { return norm.tensors(); }
  Tensors outputs() const { return {y, winners, chosen}; }

  void gradient(Gradients& gradients) const {
    ops::ChannelSums sums = ops::ChannelSums::of(norm, gradients.terms_of(y));
    std::tie(sums.activation, sums.x, sums.g) = std::tuple(activation, chosen, like(y));
    record(sums);
    using K = kernels::NormPoolGradient;
    const Draft call(K{.shape = shape});
    call.reads(&K::g, sums.g).reads(&K::winners, winners).reads(&K::x, norm.x);
    call.reads(&K::mean, norm.mean).reads(&K::scale, norm.scale);
    call.reads(&K::corrections, norm.finish_sums(y, sums.partials, gradients));
    record_launch(call.writes_over(&K::dx, like(norm.x), &K::x));
    gradients.add(norm.x, call[&K::dx]);
  }

  void lower() const {
    using K = kernels::NormPool;
    const auto call = emit(y.graph(), K{.shape = shape, .activation = activation});
    call.reads(&K::x, norm.x).reads(&K::scale, norm.scale).reads(&K::shift, norm.shift).writes(&K::y, y);
    call.writes_if_read(&K::chosen, chosen).writes_if_read(&K::winners, winners);
  }
};

}  // namespace

void fuse_norm_pools(Graph& graph) {
  for_each_op<ops::AffineTail>(graph, [](const ops::AffineTail& op) {
    const auto* pool = sole_reader<ops::MaxPool>(op.tail.y);
    if (pool == nullptr || !op.affine.is_norm() || op.tail.residual) return;
    replace(NormPoolOp{op.affine, op.tail.activation, pool->shape, pool->y, pool->winners, like(pool->y)});
  });
}

}  // namespace kiln
