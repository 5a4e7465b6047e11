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

kernels::BinaryLoss binary_loss_of(const ClassLoss& loss, int classes) {
  if (!loss.is_binary) return {};
  return {loss.sums_classes ? 1 : 1.0F / static_cast<float>(classes), loss.threshold.value_or(-1),
          loss.positive_weight};
}

}  // namespace

ClassScores cross_entropy(Tensor logits, Tensor targets, float smoothing) {
  return class_loss(logits, targets, {.smoothing = smoothing});
}

ClassScores class_loss(Tensor logits, Tensor targets, const ClassLoss& loss) {
  check_floating("cross_entropy", logits);
  Graph& graph = logits.graph();
  graph.check(logits.shape().size() == 2, "cross_entropy takes [batch, classes], not {}",
              to_string(logits.shape()));
  const int batch = static_cast<int>(logits.shape()[0]);
  graph.check(targets && type_of(targets) == records<ClassTarget>(batch),
              "cross_entropy needs a ClassTarget for each of {} samples", batch);
  const std::span weights(loss.class_weights);
  graph.check(weights.empty() || std::ssize(weights) == logits.channels(),
              "class_loss has {} class weights for {} classes", weights.size(), logits.channels());
  const CrossEntropy kernel{.dtype = logits.dtype(),
                            .batch = batch,
                            .classes = logits.channels(),
                            .smoothing = loss.smoothing,
                            .binary = binary_loss_of(loss, logits.channels())};
  graph.check_before_run<ClassTarget>(
      targets, [kernel](size_t sample, const ClassTarget& target) { check_target(kernel, sample, target); });
  const Draft call(kernel);
  call.reads(&CrossEntropy::logits, logits).reads(&CrossEntropy::targets, targets);
  if (!weights.empty())
    call.reads(&CrossEntropy::class_weights,
               graph.constant({DType::fp32, {logits.channels()}}, std::as_bytes(weights)));
  call.updates(&CrossEntropy::ticket, graph.ticket());
  for (const auto scalar : {&CrossEntropy::loss, &CrossEntropy::top1, &CrossEntropy::top5})
    call.writes(scalar, {DType::fp32, {}});
  call.writes(&CrossEntropy::rows, records<kernels::RowScore>(batch));
  record(
      ops::Loss::of(call, logits, call[&CrossEntropy::loss], &CrossEntropy::d_loss, &CrossEntropy::d_logits));
  return {call[&CrossEntropy::loss], call[&CrossEntropy::top1], call[&CrossEntropy::top5]};
}

}  // namespace kiln
