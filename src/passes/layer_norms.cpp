// A layer norm adds the bias before it as it reads.
#include "ops/layer_norm.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace kiln {

void fuse_layer_norm_biases(Graph& graph) {
  for_each_op<ops::LayerNorm>(graph, [](ops::LayerNorm norm) {
    const auto* before = producer<ops::ChannelAffine>(norm.x);
    if (before == nullptr || before->affine.is_norm() || !has_one_use(norm.x)) return;
    std::tie(norm.x, norm.bias) = std::tie(before->affine.x, before->affine.shift);
    replace(norm);
  });
}

}  // namespace kiln
