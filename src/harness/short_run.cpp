#include "harness/short_run.h"

#include <algorithm>
#include <cmath>

#include "kiln/layers.h"
#include "step/synthetic.h"

namespace kiln::harness {
namespace {

constexpr double kBranchScale = 0.25;

Tensor conv_bn(const Scope& s, Tensor x, Conv conv) { return BatchNorm{}(s / "bn", conv(s / "conv", x)); }

Tensor small_resnet(const Scope& s, Tensor x, const ModelOptions& options) {
  x = max_pool(relu(conv_bn(s / "stem", x, {.channels = 8, .kernel = 3})),
               {.size = 3, .stride = 2, .padding = 1});
  const Tensor narrow = relu(conv_bn(s / "a", x, {.channels = 16, .kernel = 3, .stride = 2}));
  x = relu(conv_bn(s / "b", narrow, {.channels = 16}) +
           conv_bn(s / "shortcut", x, {.channels = 16, .stride = 2}));
  x = relu(conv_bn(s / "c", x, {.channels = 16, .kernel = 3}) + x);
  return Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
}

// Squares summed over a range of the flat buffer. Norms, since one activation whose sign rounds the other way
// moves a few weights a long way.
struct Distances {
  Distances(const Values& actual, const Values& expected, size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      apart += std::pow(actual.at(i) - expected[i], 2);
      travelled += std::pow(expected[i], 2);
    }
  }

  double share(double least_travelled = 0) const {
    return apart == 0 ? 0 : std::sqrt(apart / std::max(travelled, least_travelled));
  }

  double apart = 0;
  double travelled = 0;
};

// Of the statistics or of the trained parameters: all together, and each tensor alone.
double part_difference(const ShortRun::Result& actual, const ShortRun::Result& expected, size_t begin,
                       size_t end) {
  // A tensor that moved less than this share of the usual may have moved by little but rounding.
  constexpr double kStill = 0.05;
  const Distances all(actual.change, expected.change, begin, end);
  double worst = all.share();
  for (const Parameter& parameter : expected.parameters) {
    const auto offset = static_cast<size_t>(parameter.offset);
    if (offset < begin || offset >= end) continue;
    const double usual =
        all.travelled * static_cast<double>(parameter.count()) / static_cast<double>(end - begin);
    const Distances own(actual.change, expected.change, offset, offset + parameter.count());
    // Rounding averages out less in one tensor, so it may stray twice as far.
    worst = worse(worst, own.share(kStill * kStill * usual) / 2);
  }
  return worst;
}

}  // namespace

Model bottleneck_net(int width, float slope) {
  return {[=](const Scope& s, Tensor x, const ModelOptions& options) {
    x = relu(conv_bn(s / "stem", x, {.channels = width, .kernel = 3, .stride = 2}));
    for (int index = 0; index < 4; ++index) {
      const Scope block = s / index;
      const int stride = index == 3 ? 2 : 1;
      Tensor y = leaky_relu(conv_bn(block / "reduce", x, {.channels = width}), slope);
      y = leaky_relu(conv_bn(block / "spatial", y, {.channels = width, .kernel = 3, .stride = stride}),
                     slope);
      y = BatchNorm{0}(block / "expand" / "bn", Conv{.channels = 2 * width}(block / "expand" / "conv", y));
      if (x.shape() != y.shape())
        x = conv_bn(block / "shortcut", x, {.channels = 2 * width, .stride = stride});
      x = leaky_relu(y + x, slope);
    }
    return Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
  }};
}

Model inverted_net() {
  return {[](const Scope& s, Tensor x, const ModelOptions& options) {
    x = conv_bn(s / "stem", x, {.channels = 16, .kernel = 3});
    x = silu(conv_bn(s / "expand", silu(x), {.channels = 24}));
    x = silu(conv_bn(s / "spatial", x, {.channels = 24, .kernel = 3, .stride = 2, .groups = 24}));
    x = SqueezeExcite{.reduced = 6, .activation = activations::Silu{}}(s / "se", x);
    x = Conv{.channels = 16, .bias = true}(s / "project", x);
    for (const bool is_v2 : {false, true}) {
      const Scope block = s / (is_v2 ? "second" : "first");
      Tensor y = Conv{.channels = 16, .kernel = 7, .bias = true, .groups = 16}(block / "spatial", x);
      y = gelu(Conv{.channels = 32, .bias = true}(block / "expand", LayerNorm{}(block / "norm", y)));
      y = Conv{.channels = 16, .bias = true}(block / "project",
                                             is_v2 ? GlobalResponseNorm{}(block / "grn", y) : y);
      x = x + (is_v2 ? y : drop_path(LayerScale{0.5F}(block, y), 0.25F));
    }
    return Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
  }};
}

ShortRun::ShortRun(const Device& device, DType precision)
    : classifier{{small_resnet}, {.classes = 5}, 14},
      options{.trace = {.precision = precision, .target = device.target()},
              .update = {.weight_decay = 1e-3F, .average_decay = 0.9F},
              .bucket_bytes = 4096} {
  if (precision == DType::fp16) options.update.loss_scale = {.min = 1, .max = 256};
}

std::vector<float> ShortRun::first_weights(const ParameterLayout& layout) const {
  std::vector<float> weights = layout.initial_values(0);
  Random random(0, RandomUse::synthetic);
  for (const Parameter& parameter : layout.parameters()) {
    const bool is_zero = parameter.name.ends_with(".weight") && parameter.init.scale == 0;
    if (!is_zero && (branch_end.empty() || !parameter.name.ends_with(branch_end))) continue;
    const double bound =
        std::sqrt(3.0 * static_cast<double>(parameter.shape[0]) / static_cast<double>(parameter.count()));
    std::generate_n(weights.begin() + parameter.offset, parameter.count(), [&] {
      return kBranchScale * (parameter.role == Role::affine ? 1 : random.uniform(-bound, bound));
    });
  }
  return weights;
}

TrainingPrograms ShortRun::compile_tuned(Device& device, const TuningLimits& limits) const {
  compile();
  device.tune(limits);
  return compile();
}

ShortRun::Result ShortRun::run(Device& device, const TrainingPrograms& programs) const {
  TrainingState state(device, programs, options);
  CompiledStep compiled(state, programs, options, capture);
  Stepper stepper(compiled);
  const std::vector<float> first = first_weights(programs.layout);
  state.restore({first});

  std::vector<SyntheticBatch> batches;
  batches.reserve(options.accumulation);
  for (int i = 0; i < options.accumulation; ++i)
    batches.emplace_back(device, *classifier.task(), batch, first_sample + i * batch);
  Result result;
  const auto collect = [&] {
    if (const std::optional<StepReport> report = stepper.collect()) {
      result.losses.push_back(report->sums[kLossSlot] /
                              static_cast<double>(std::max(1, options.ranks) * options.accumulation));
    }
  };
  for (int step = 0; step < steps; ++step) {
    for (const SyntheticBatch& samples : batches) {
      if (stepper.in_flight() == Plan::kMaxInFlight) collect();
      // A rate that changes shows whether a captured graph froze it.
      stepper.submit(samples.inputs(), {.lr = lr * static_cast<float>(step + 1)});
    }
  }
  while (stepper.in_flight() > 0) collect();

  result.state = state.snapshot();
  for (size_t i = 0; i < first.size(); ++i) result.change.push_back(result.state.weights[i] - first[i]);
  result.trainable_begin = programs.layout.begin(Role::affine);
  result.parameters = programs.layout.parameters();
  return result;
}

double run_difference(const ShortRun::Result& actual, const ShortRun::Result& expected) {
  return worse(relative_error(actual.losses, expected.losses),
               worse(part_difference(actual, expected, 0, expected.trainable_begin),
                     part_difference(actual, expected, expected.trainable_begin, expected.change.size())));
}

}  // namespace kiln::harness
