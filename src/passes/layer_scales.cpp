// A trained factor for each channel, after a convolution and its bias, moves into those two. The algebra
// then has its gradient from theirs, and no pass over the result is left to do.
#include "ops/batch_norm.h"
#include "ops/chain.h"
#include "ops/convolution.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace kiln {

void fold_layer_scales(Graph& graph) {
  for_each_op<ops::ChannelAffine>(graph, [&](const ops::ChannelAffine& bias) {
    const auto* before = producer<ops::Conv>(bias.affine.x);
    const auto* after = sole_reader<ops::Chain>(bias.y);
    const Tensor gamma = after != nullptr ? after->factor_on(bias.y) : Tensor();
    if (bias.affine.is_norm() || before == nullptr || !has_one_use(before->y) || !gamma) return;
    // A layer scale starts at 1e-6. In fp16 the filter would underflow, and the gradients that go through it.
    if (graph.options().training && before->x.dtype() == DType::fp16) return;
    if (type_of(gamma) != ops::per_channel(bias.y) || graph.ops().producer(gamma) != nullptr) return;

    ops::Conv conv = *before;
    const Tensor y = after->results[0];
    conv.filter = cast(conv.filter * reshape(gamma, {gamma.channels(), 1, 1, 1}), conv.x.dtype());
    conv.y = like(conv.y);
    const ops::ChannelAffine scaled{{.x = record(conv).y, .shift = bias.affine.shift * gamma}, y};
    replace(scaled);
  });
}

}  // namespace kiln
