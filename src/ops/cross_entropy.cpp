#include "kernels/cross_entropy.h"

#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::CrossEntropy;

Call<CrossEntropy> emit_scores(const CrossEntropy& kernel, Tensor logits, Tensor targets) {
  const auto call = emit(logits.graph(), kernel);
  call.reads(&CrossEntropy::logits, logits).reads(&CrossEntropy::targets, targets);
  call.updates(&CrossEntropy::ticket, logits.graph().ticket());
  call.writes(&CrossEntropy::rows, records<kernels::RowScore>(kernel.batch));
  for (const auto scalar : {&CrossEntropy::loss, &CrossEntropy::top1, &CrossEntropy::top5}) {
    call.writes(scalar, {DType::fp32, {}});
  }
  return call;
}

void cross_entropy_backward(Call<CrossEntropy> forward, Gradients& gradients) {
  const Tensor logits = forward[&CrossEntropy::logits];
  const Tensor d_loss = gradients.of(forward[&CrossEntropy::loss]);
  if (!d_loss) return;  // The counts are flat almost everywhere.
  const auto call = rides_in_forward(d_loss, gradients)
                        ? forward
                        : emit_scores(forward.kernel(), logits, forward[&CrossEntropy::targets]);
  gradients.add(logits,
                call.reads(&CrossEntropy::d_loss, d_loss).writes(&CrossEntropy::d_logits, type_of(logits)));
}

}  // namespace

ClassScores cross_entropy(Tensor logits, Tensor targets, float smoothing) {
  check_floating("cross_entropy", logits);
  const Graph& graph = logits.graph();
  graph.check(logits.shape().size() == 2, "cross_entropy takes [batch, classes], not {}",
              to_string(logits.shape()));
  const int batch = static_cast<int>(logits.shape()[0]);
  graph.check(targets && type_of(targets) == records<ClassTarget>(batch),
              "cross_entropy needs a ClassTarget for each of {} samples", batch);
  const CrossEntropy kernel{
      .dtype = logits.dtype(), .batch = batch, .classes = logits.channels(), .smoothing = smoothing};
  const auto call = emit_scores(kernel, logits, targets).backward(cross_entropy_backward);
  return {call[&CrossEntropy::loss], call[&CrossEntropy::top1], call[&CrossEntropy::top5]};
}

}  // namespace kiln
