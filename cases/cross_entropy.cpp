#include <cmath>

#include "harness/cases.h"

namespace kiln::harness {
namespace {

// Plain, mixed, mixed toward the other label, mixed with itself, and unlabelled.
std::vector<ClassTarget> varied_targets(Random& random, int batch, int classes) {
  std::vector<ClassTarget> targets(batch);
  for (int n = 0; n < batch; ++n) {
    const auto label = static_cast<int32_t>(random.below(classes));
    const auto other = static_cast<int32_t>(random.below(classes));
    const ClassTarget kinds[] = {
        {label}, {label, other, 0.7F}, {label, other, 0.2F}, {label, label, 0.6F}, {}};
    targets[n] = kinds[n % std::size(kinds)];
  }
  return targets;
}

double cross_entropy_error(Device& device, DType precision, int batch, int classes, bool fused,
                           const ClassLoss& loss) {
  constexpr double kLossScale = 128;
  Random random(3, RandomUse::synthetic);
  const std::vector<ClassTarget> targets = varied_targets(random, batch, classes);
  // Far from zero, where a softmax that forgot the maximum overflows; and coarse enough in bf16 for ties.
  Values values = random_values(random, int64_t{batch} * classes, precision, loss.is_binary ? 0 : 100, 2);
  for (int n = 0; n < batch; n += 2) {
    if (targets[n].label != kNoLabel) values[n * classes + targets[n].label] = 105;
  }

  const reference::Tape tape(true);
  const reference::Array array = variables({batch, classes}, values);
  const reference::Scores expected = reference::class_loss(array, targets, loss);

  Trial trial(device, precision, true);
  const Tensor logits = trial.feed({batch, classes}, values, precision);
  const ClassScores scores = class_loss(logits, trial.feed_bytes(records<ClassTarget>(batch), targets), loss);
  const std::vector<Values> actual = trial.run_with_gradients(
      {scores.loss, scores.top1, scores.top5},
      {scores.loss, trial.feed({}, {kLossScale}, DType::fp32), {logits}}, {.fuse = fused, .poison = true});

  const double miscounted = std::abs(actual[1][0] - expected.top1) + std::abs(actual[2][0] - expected.top5);
  const Values expected_gradient = gradient_of(array, tape.gradients(expected.loss * kLossScale));
  return worse(miscounted, worse(relative_error(actual[0], {expected.loss.value}),
                                 relative_error(actual[3], expected_gradient)));
}

// Returns how many of the rows with a NaN were counted as right, plus 1 if the loss hid them.
double nan_logits_error(Device& device, DType precision) {
  Trial trial(device, precision, false);
  const Tensor logits = trial.feed({3, 2}, {NAN, NAN, 1, NAN, NAN, 0}, precision);
  const ClassScores scores =
      cross_entropy(logits, trial.feed_bytes(records<ClassTarget>(3), std::vector<ClassTarget>(3, {0})));
  const std::vector<Values> actual = trial.run({scores.loss, scores.top1, scores.top5});
  return (std::isnan(actual[0][0]) ? 0 : 1) + actual[1][0] + actual[2][0];
}

// The host refuses such a label as an input, so here it is a constant. The loss must show it.
double wild_label_error(Device& device, DType precision) {
  Trial trial(device, precision, false);
  const Tensor labels = trial.constant(ClassTarget{1 << 30});
  return std::isnan(trial.run({cross_entropy(trial.feed({1, 2}, {1, 2}, precision), labels).loss})[0][0]) ? 0
                                                                                                          : 1;
}

}  // namespace

void cross_entropy_cases(Cases& cases) {
  const ClassLoss smoothed{.smoothing = 0.1F};
  cases.check("cross_entropy_2_classes", cross_entropy_error, 7, 2, true, smoothed);
  cases.check("cross_entropy_10_classes", cross_entropy_error, 131, 10, true, smoothed);
  cases.check("cross_entropy_2101_classes", cross_entropy_error, 9, 2101, true, smoothed);
  cases.check("cross_entropy_unfused", cross_entropy_error, 37, 33, false, smoothed);
  cases.check("cross_entropy_class_weights", cross_entropy_error, 23, 3, true,
              ClassLoss{.smoothing = 0.1F, .class_weights = {0.2F, 5, 1}});
  cases.check("cross_entropy_binary", cross_entropy_error, 9, 2101, true,
              ClassLoss{.smoothing = 0.1F, .is_binary = true});
  cases.check("cross_entropy_binary_threshold", cross_entropy_error, 23, 3, false,
              ClassLoss{.class_weights = {0.2F, 5, 1},
                        .is_binary = true,
                        .threshold = 0.25F,
                        .positive_weight = 3,
                        .sums_classes = true});
  cases.check_within(0, "cross_entropy_nan", nan_logits_error);
  cases.check_within(0, "cross_entropy_label_out_of_range", wild_label_error);
}

}  // namespace kiln::harness
