#include "kernels/cross_entropy.h"

#include "ops/loss.h"

namespace kiln {
namespace {

using kernels::CrossEntropy;

void check_target(const CrossEntropy& kernel, size_t sample, const ClassTarget& target) {
  if (target.label == kNoLabel) return;
  const auto check_label = [&](const char* field, int32_t label) {
    require(kernel.is_class(label),
            "sample {} of the batch has the {} {}, and cross_entropy has {} classes, from 0 to {}", sample,
            field, label, kernel.classes, kernel.classes - 1);
  };
  check_label("label", target.label);
  require(target.weight >= 0 && target.weight <= 1,
          "sample {} of the batch gives its label the weight {}, which is not from 0 to 1", sample,
          target.weight);
  if (target.weight < 1) check_label("other_label", target.other_label);
}

}  // namespace

ClassScores cross_entropy(Tensor logits, Tensor targets, float smoothing) {
  check_floating("cross_entropy", logits);
  Graph& graph = logits.graph();
  graph.check(logits.shape().size() == 2, "cross_entropy takes [batch, classes], not {}",
              to_string(logits.shape()));
  const int batch = static_cast<int>(logits.shape()[0]);
  graph.check(targets && type_of(targets) == records<ClassTarget>(batch),
              "cross_entropy needs a ClassTarget for each of {} samples", batch);
  const CrossEntropy kernel{
      .dtype = logits.dtype(), .batch = batch, .classes = logits.channels(), .smoothing = smoothing};
  graph.check_before_run<ClassTarget>(
      targets, [kernel](size_t sample, const ClassTarget& target) { check_target(kernel, sample, target); });
  const Draft call(kernel);
  call.reads(&CrossEntropy::logits, logits).reads(&CrossEntropy::targets, targets);
  call.updates(&CrossEntropy::ticket, graph.ticket());
  for (const auto scalar : {&CrossEntropy::loss, &CrossEntropy::top1, &CrossEntropy::top5})
    call.writes(scalar, {DType::fp32, {}});
  call.writes(&CrossEntropy::rows, records<kernels::RowScore>(batch));
  record(
      ops::Loss::of(call, logits, call[&CrossEntropy::loss], &CrossEntropy::d_loss, &CrossEntropy::d_logits));
  return {call[&CrossEntropy::loss], call[&CrossEntropy::top1], call[&CrossEntropy::top5]};
}

}  // namespace kiln
