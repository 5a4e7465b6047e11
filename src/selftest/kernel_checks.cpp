#include <cmath>

#include "kiln/keypoint_losses.h"
#include "selftest/checks.h"
#include "selftest/trial.h"

namespace kiln::selftest {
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

double cross_entropy_error(Device& device, DType precision, int batch, int classes, bool fused) {
  constexpr float kSmoothing = 0.1F;
  constexpr double kLossScale = 128;
  Random random(3, RandomUse::synthetic);
  const std::vector<ClassTarget> targets = varied_targets(random, batch, classes);
  // Far from zero, where a softmax that forgot the maximum overflows; and coarse enough in bf16 for ties.
  Values values = random_values(random, int64_t{batch} * classes, precision, 100, 2);
  for (int n = 0; n < batch; n += 2) {
    if (targets[n].label != kNoLabel) values[n * classes + targets[n].label] = 105;
  }

  const reference::Tape tape(true);
  const reference::Array array = variables({batch, classes}, values);
  const reference::Scores expected = reference::cross_entropy(array, targets, kSmoothing);

  Trial trial(device, precision, true);
  const Tensor logits = trial.feed({batch, classes}, values, precision);
  const ClassScores scores =
      cross_entropy(logits, trial.feed_bytes(records<ClassTarget>(batch), targets), kSmoothing);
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

// The host refuses such records as inputs, so here they are constants. Returns how many kernels used theirs.
double wild_index_error(Device& device, DType precision) {
  constexpr int32_t kWild = 1 << 30;
  Trial trial(device, precision, false);
  const auto constant = [&]<class Record>(const Record& record) {
    return trial.graph().constant(records<Record>(1), std::as_bytes(std::span(&record, 1)));
  };
  const Tensor loss = cross_entropy(trial.feed({1, 2}, {1, 2}, precision), constant(ClassTarget{kWild})).loss;
  const Tensor image = trial.feed_bytes({DType::uint8, {1, 2, 2, 1}}, std::vector<uint8_t>{1, 90, 170, 255});
  const Tensor plain = normalize_images(image, {});
  const Tensor mixed = normalize_images(image, {}, constant(ImageMix{.partner = kWild, .weight = 0}));
  const Tensor offset =
      point_losses(plain, pad_channels(plain, 0, 1), constant(PointTarget{.row = kWild, .radius = 1})).offset;
  const std::vector<Values> actual = trial.run({loss, plain, mixed, offset});
  return (std::isnan(actual[0][0]) ? 0 : 1) + (actual[1] == actual[2] ? 0 : 1) + (actual[3][0] == 0 ? 0 : 1);
}

double normalize_error(Device& device, DType precision, int channels, int padding,
                       const std::vector<ImageMix>& mixes, Normalization::Per per) {
  const Shape shape{3, 19, 23, channels};
  Random random(4, RandomUse::synthetic);
  std::vector<uint8_t> pixels(elements(shape));
  for (uint8_t& pixel : pixels) pixel = static_cast<uint8_t>(random.bits());
  const int64_t per_image = elements(shape) / shape[0];
  std::fill_n(pixels.begin() + per_image, per_image, 2);  // A blank image, but for one value.
  pixels[per_image] = 3;
  Normalization normalization{.per = per};
  for (int64_t i = 0; i < per_image; ++i) {
    normalization.position_mean.push_back(static_cast<float>(random.uniform()));
    normalization.position_deviation.push_back(static_cast<float>(i == 7 ? 0 : random.uniform(0.005, 0.02)));
  }

  const reference::Tape tape(false);
  const reference::Array images = variables(shape, {pixels.begin(), pixels.end()});
  const reference::Array expected = pad_channels(normalize_images(images, normalization, mixes), 0, padding);

  Trial trial(device, precision, false);
  const Tensor input = trial.feed_bytes({DType::uint8, shape}, pixels);
  const Tensor mix = mixes.empty() ? Tensor() : trial.feed_bytes(records<ImageMix>(shape[0]), mixes);
  const Tensor y = pad_channels(normalize_images(input, normalization, mix), 0, padding);
  return relative_error(trial.run({y})[0], values_of(expected.values));
}

// How many values were not rounded to nearest even. They span fp16's subnormals and its overflow, with ties.
double rounding_error(Device& device, DType precision) {
  Random random(5, RandomUse::synthetic);
  Values values{0, INFINITY, -INFINITY, 65504, 65519.9, 65520, 0x1p-24, 0x1p-25, 0x1.8p-24, 0x1.ffcp-15};
  while (values.size() < 4099) {
    const auto fraction = static_cast<double>(random.below(8192) - 4096);
    values.push_back(std::ldexp(fraction, static_cast<int>(random.below(48)) - 40));
  }
  Trial trial(device, precision, false);
  const Values actual = trial.run({trial.feed({std::ssize(values)}, values, precision)})[0];
  double wrong = 0;
  for (size_t i = 0; i < values.size(); ++i)
    wrong += actual[i] == reference::round_to(precision, values[i]) ? 0 : 1;
  return wrong;
}

// The statistics that training hands to the running ones, for data whose mean dwarfs its spread.
double statistics_error(Device& device, DType precision) {
  constexpr int kRows = 3001;
  constexpr int kChannels = 6;
  Random random(6, RandomUse::synthetic);
  Values values = random_values(random, kRows * kChannels, precision, precision == DType::fp32 ? 10000 : 100);
  for (int row = 0; row < kRows; ++row) values[row * kChannels] = values[0];  // A constant channel.

  const reference::Tape tape(true);
  const reference::ChannelStatistics expected = channel_statistics(variables({kRows, kChannels}, values));
  Values unbiased = values_of(expected.variance);
  for (double& variance : unbiased) variance *= kRows / (kRows - 1.0);

  Trial trial(device, precision, true);
  Graph& graph = trial.graph();
  const Tensor ones = trial.feed({kChannels}, Values(kChannels, 1), DType::fp32);
  const auto statistic = [&](const char* name) {
    return graph.parameter({name, {kChannels}, Role::statistic, {}});
  };
  batch_norm(trial.feed({kRows, kChannels}, values, precision),
             {ones, ones, statistic("mean"), statistic("var")});
  const std::vector<Values> actual =
      trial.run({graph.parameters()[0].observations.at(0), graph.parameters()[1].observations.at(0)});
  return worse(relative_error(actual[0], values_of(expected.mean)), relative_error(actual[1], unbiased));
}

}  // namespace

std::vector<Check> kernel_checks() {
  using Per = Normalization::Per;
  const std::vector<ImageMix> mixes{
      {.partner = 2, .weight = 0.7F}, {}, {.partner = 0, .left = 3, .top = 5, .right = 23, .bottom = 9}};
  std::vector<Check> checks;
  for (const DType precision : kPrecisions) {
    const auto add = [&](const char* name, double tolerance, auto error, const auto&... arguments) {
      checks.push_back({name, precision, tolerance,
                        [=](Device& device, Cluster&) { return error(device, precision, arguments...); }});
    };
    const double tolerance = tolerance_for(precision);
    add("cross_entropy_2_classes", tolerance, cross_entropy_error, 7, 2, true);
    add("cross_entropy_10_classes", tolerance, cross_entropy_error, 131, 10, true);
    add("cross_entropy_2101_classes", tolerance, cross_entropy_error, 9, 2101, true);
    add("cross_entropy_unfused", tolerance, cross_entropy_error, 37, 33, false);
    add("cross_entropy_nan", 0, nan_logits_error);
    add("indices_out_of_range", 0, wild_index_error);
    add("normalize_rgb", tolerance, normalize_error, 3, 0, std::vector<ImageMix>(), Per::channel);
    add("normalize_mixed_padded", tolerance, normalize_error, 3, 1, mixes, Per::channel);
    add("normalize_grey", tolerance, normalize_error, 1, 0, mixes, Per::channel);
    add("normalize_per_position", tolerance, normalize_error, 3, 1, mixes, Per::position);
    add("normalize_per_image", tolerance, normalize_error, 3, 1, mixes, Per::image);
    add("rounding", 0, rounding_error);
    add("bn_statistics_large_mean", 1e-4, statistics_error);
  }
  return checks;
}

}  // namespace kiln::selftest
