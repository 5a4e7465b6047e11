// Where resolutions merge, the upsampled tensor is added and activated as it is made.
#include "ops/chain.h"
#include "ops/pool.h"
#include "ops/rearrange.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/tails.h"

namespace kiln {
namespace {

struct UpsampleTail {
  Tensor x;
  int factor;
  Tail tail;
  Tensor derivatives;  // A rectifier needs none, as its signs are those of y.

  std::string name() const { return ops::Upsample::kName + tail.suffix(); }
  Tensors inputs() const { return {x, tail.residual}; }
  Tensors outputs() const { return {tail.y, derivatives}; }

  Tensor before_activation(Tensor dy) const {
    if (is_identity(tail.activation)) return dy;
    Formula formula;
    const Expression kept = formula.load(derivatives ? derivatives : tail.y);
    const Expression g =
        derivatives ? formula.apply(kernels::Code::gate, kept, formula.load(dy))
                    : formula.differentiate(formula.apply(tail.activation, kept), dy, tail.y).at(0).value();
    return record(ops::chain_of(name_of(tail.activation) + "_gradient", formula, g, like(dy))).results[0];
  }

  void gradient(Gradients& gradients) const {
    const Tensor g = before_activation(gradients.of(tail.y));
    gradients.add(tail.residual, g);
    gradients.add(x, sum_pool(g, factor));
  }

  void lower() const {
    using K = kernels::Upsample;
    const Call<K> call = ops::Upsample{x, tail.y, factor}.launch();
    call->activation = tail.activation;
    call.reads(&K::residual, tail.residual).writes_if_read(&K::derivatives, derivatives);
  }
};

}  // namespace

void fuse_upsample_tails(Graph& graph) {
  for_each_op<ops::Upsample>(graph, [](const ops::Upsample& head) {
    const Tail tail = Tail::after(head.y);
    if (tail.y == head.y) return;
    const bool rectifies = tail.activation.is<activations::Rectifier>();
    replace(UpsampleTail{head.x, head.factor, tail, rectifies ? Tensor() : like(tail.y)});
  });
}

}  // namespace kiln
