// If a loss's own gradient exists before the step starts, as the loss scale does, the forward launch can
// write the gradient of its input too.
#include "ops/loss.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace kiln {

void fuse_loss_gradients(Graph& graph) {
  for_each_op<ops::Loss>(graph, [&](const ops::Loss& backward) {
    const auto* forward = producer<ops::Loss>(backward.repeats);
    if (forward == nullptr || graph.ops().producer(backward.d_loss) != nullptr) return;
    replace(forward->with_gradients(backward.d_loss, backward.d_input));
  });
}

}  // namespace kiln
