// The Gram tail, from the libraries and through kiln's own products.
#include <algorithm>
#include <cmath>

#include "harness/cases.h"

namespace kiln::harness {
namespace {

// Which of `bottleneck_inputs` is which. The second filter and norm are a shortcut's, and the next filter is
// the following block's.
enum Part { kA, kW, kScale, kShift, kMean, kVariance, kSkip, kA2, kW2, kScale2, kShift2, kNextFilter };

// With whole numbers the product is exact, so no rounding decides the side of a ReLU.
std::vector<CaseInput> bottleneck_inputs(Shape image, int narrow, int wide) {
  const auto with = [&](int channels) {
    Shape shape = image;
    shape.push_back(channels);
    return shape;
  };
  const CaseInput a{with(narrow), Kind::activation, 1, 1.5, true};
  const CaseInput filter{{wide, 1, 1, narrow}, Kind::activation, 0, 1, true};
  const CaseInput gamma{{wide}, Kind::vector, 0.5, 1};
  const CaseInput beta{{wide}, Kind::vector, 0, 0.5};
  const CaseInput statistic{{wide}, Kind::constant, 9, 1};
  return {a,         filter,    gamma,        beta,
          statistic, statistic, {with(wide)}, a,
          filter,    gamma,     beta,         {{narrow, 1, 1, wide}, Kind::activation, 0, 0.2}};
}

template <class Operand>
Operand widened(const std::vector<Operand>& in) {
  return batch_norm(conv2d(in[kA], in[kW], {}), {in[kScale], in[kShift], in[kMean], in[kVariance]});
}

template <class Operand>
Operand second_norm_of(const Operand& z, const std::vector<Operand>& in) {
  return batch_norm(z, {in[kScale2], in[kShift2], in[kMean], in[kVariance]});
}

CompileOptions rewritten(Choice own_products) {
  return {
      .poison = own_products == Choice::never, .gram_tails = Choice::always, .own_products = own_products};
}

void add_bottlenecks(Cases& cases) {
  Shape image{3, 9, 11};
  int narrow = 16;
  int wide = 80;
  const auto add = [&](const std::string& name, const auto& formula, bool from_libraries_too = false) {
    const std::vector<CaseInput> inputs = bottleneck_inputs(image, narrow, wide);
    cases.add("gram_" + name, inputs, formula).compile = rewritten(Choice::always);
    if (from_libraries_too) cases.add("gram_lib_" + name, inputs, formula).compile = rewritten(Choice::never);
  };
  // As in a network, the tail's gradient has two terms, of which a 1x1 convolution makes one.
  const auto then_block = [](const auto& y, const auto& in, int spare) {
    return conv2d(y, in[kNextFilter], {}) + pad_channels(y, 0, -spare);
  };
  const auto add_identity_block = [&](const std::string& name, bool from_libraries_too) {
    add(
        name,
        [=, spare = wide - narrow](const auto& in) {
          return then_block(relu(widened(in) + in[kSkip]), in, spare);
        },
        from_libraries_too);
  };
  add_identity_block("tail", true);
  add("alone", [](const auto& in) { return widened(in); });
  add("leaky_relu",
      [](const auto& in) { return conv2d(leaky_relu(widened(in), 0.1F), in[kNextFilter], {}); });
  add("silu", [](const auto& in) { return silu(widened(in)); });
  add(
      "pair",
      [=, spare = wide - narrow](const auto& in) {
        return then_block(relu(widened(in) + second_norm_of(conv2d(in[kA2], in[kW2], {}), in)), in, spare);
      },
      true);
  add("pair_gelu", [=, spare = wide - narrow](const auto& in) {
    return then_block(gelu(widened(in) + second_norm_of(conv2d(in[kA2], in[kW2], {}), in)), in, spare);
  });
  add(
      "half_pair",
      [=, spare = wide - narrow](const auto& in) {
        return then_block(relu(second_norm_of(in[kSkip], in) + widened(in)), in, spare);
      },
      true);
  add(
      "then_strided",
      [](const auto& in) {
        const auto y = relu(widened(in) + in[kSkip]);
        return conv2d(y, in[kNextFilter], {.stride = 2}) +
               avg_pool(conv2d(y, in[kNextFilter], {}), {.size = 2, .ceil_mode = true});
      },
      true);

  // A filter too deep to stage at once; sums in two parts, and several tiles to a block; odd channels.
  std::tie(image, narrow, wide) = std::tuple(Shape{2, 7, 5}, 48, 304);
  add_identity_block("deep", false);
  std::tie(image, narrow, wide) = std::tuple(Shape{6, 25, 28}, 8, 16);
  add_identity_block("long", false);
  std::tie(image, narrow, wide) = std::tuple(Shape{2, 7, 5}, 5, 11);
  add_identity_block("odd", false);
  // The sums of g, which the Gram and the shortcut both read, are in more than one team of blocks.
  std::tie(image, narrow, wide) = std::tuple(Shape{5, 23, 19}, 2, 33);
  add("half_pair_many_groups", [](const auto& in) { return widened(in) + second_norm_of(in[kSkip], in); });
}

enum class Hazard { none, large_mean, dead_channels, zero_gamma };

// One whole part of the sums, on numbers that round. Like a real gradient, g has a mean and follows a.
OpCase hazard_case(Hazard hazard, DType precision, std::vector<Values>& values) {
  constexpr int kNarrow = 16;
  constexpr int kWide = 32;
  constexpr int kDead = 2;  // Of a's channels, if any are: one is always 0, and one another constant.
  const auto formula = [](const auto& in) { return widened(in) + in[kSkip]; };
  OpCase op{"", bottleneck_inputs({4, 32, 32}, kNarrow, kWide), formula, formula};
  op.inputs.resize(kSkip + 1);
  const double mean = hazard == Hazard::large_mean ? 30 : 0;
  op.inputs[kA] = {op.inputs[kA].shape, Kind::activation, mean, 1};
  op.inputs[kW] = {op.inputs[kW].shape, Kind::activation, 0, 0.25};
  values = case_inputs(op, precision);

  Values& a = values[kA];
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = std::max(a[i], 0.0);
    if (hazard == Hazard::dead_channels && i % kNarrow < kDead) a[i] = i % kNarrow == 0 ? 0 : 1.5;
  }
  // Two results are then constant too: one has no filter, and one reads only those two channels.
  if (hazard == Hazard::dead_channels) {
    std::fill_n(values[kW].begin(), kNarrow, 0);
    std::fill_n(values[kW].begin() + kNarrow + kDead, kNarrow - kDead, 0);
  }
  if (hazard == Hazard::zero_gamma) std::ranges::fill(values[kScale], 0);
  op.weights = case_weights(std::ssize(values[kSkip]), precision);
  for (size_t i = 0; i < op.weights.size(); ++i) {
    const double followed = a[i / kWide * kNarrow + kDead + i % (kNarrow - kDead)] - mean;
    op.weights[i] = reference::round_to(precision, op.weights[i] + followed + 0.5);
  }
  return op;
}

double distance(const Values& a, const Values& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(squares);
}

// Has a batch norm and a ReLU make the same a, as in a network. They are then part of the centring.
// That norm's own gradients are left out: docs/gram-tail.md has their errors.
void put_norm_before(OpCase& op, std::vector<Values>& values) {
  const int64_t narrow = op.inputs[kA].shape.back();
  const reference::Tape tape(true);
  const reference::ChannelStatistics statistics =
      channel_statistics(variables(op.inputs[kA].shape, values[kA]));
  Values gamma = values_of(statistics.variance);
  Values beta = values_of(statistics.mean);
  for (double& value : gamma) value = static_cast<float>(std::sqrt(value));
  // Below zero by a margin, the zeros stay zeros in any precision.
  for (double& value : beta) value = static_cast<float>(value - 0x1p-12);
  op.inputs.insert(op.inputs.end(), 2, {{narrow}, Kind::constant});
  values.insert(values.end(), {gamma, beta});
  const auto formula = [](auto in) {
    in[kA] = relu(batch_norm(in[kA], {in[kSkip + 1], in[kSkip + 2], in[kSkip + 1], in[kSkip + 1]}));
    return widened(in) + in[kSkip];
  };
  op.trace = formula;
  op.oracle = formula;
}

// Has the tail end in a rectifier, and the next block read it. g is then a rounded sum of two terms.
void put_block_after(OpCase& op, std::vector<Values>& values, DType precision) {
  const int64_t wide = op.inputs[kSkip].shape.back();
  op.inputs.push_back({{wide, 1, 1, wide}, Kind::activation, 0, 0.2});
  values.push_back(case_inputs(op, precision).back());
  // In fp32 so few signs round the other way that a single one would decide the ratio.
  const auto formula = [slope = precision == DType::fp32 ? 1.0F : 0.0F](const auto& in) {
    const auto y = leaky_relu(widened(in) + in[kSkip], slope);
    return conv2d(y, in[kSkip + 1], {}) + y;
  };
  op.trace = formula;
  op.oracle = formula;
}

enum class Setting { alone, after_norm, before_block };

// The rewrite's error over the plain path's, in the result or the gradient where that is worst.
double error_ratio(Device& device, DType precision, Hazard hazard, Setting setting) {
  std::vector<Values> inputs;
  OpCase op = hazard_case(hazard, precision, inputs);
  if (setting == Setting::after_norm) put_norm_before(op, inputs);
  if (setting == Setting::before_block) put_block_after(op, inputs, precision);
  const CaseResults plain =
      run_kiln(op, inputs, precision, device, {.gram_tails = Choice::never, .own_products = Choice::never});
  const CaseResults expected = run_oracle(op, inputs, precision);
  double ratio = 0;
  for (const Choice own_products : {Choice::never, Choice::always}) {
    const CaseResults actual = run_kiln(op, inputs, precision, device, rewritten(own_products));
    for (size_t i = 0; i < expected.size(); ++i) {
      // Below one rounding of fp32, the plain path was only lucky.
      const double least = 0x1p-24 * distance(expected[i], Values(expected[i].size()));
      const double error = distance(actual[i], expected[i]);
      ratio = worse(ratio, error == 0 ? 0 : error / std::max(distance(plain[i], expected[i]), least));
    }
  }
  return ratio;
}

}  // namespace

void gram_cases(Cases& cases) {
  add_bottlenecks(cases);
  cases.check_within(2, "gram_over_plain", error_ratio, Hazard::none, Setting::alone);
  cases.check_within(2, "gram_over_plain_large_mean", error_ratio, Hazard::large_mean, Setting::alone);
  cases.check_within(2, "gram_over_plain_dead_channels", error_ratio, Hazard::dead_channels, Setting::alone);
  cases.check_within(2, "gram_over_plain_zero_gamma", error_ratio, Hazard::zero_gamma, Setting::alone);
  cases.check_within(2, "gram_over_plain_large_beta", error_ratio, Hazard::large_mean, Setting::after_norm);
  cases.check_within(2, "gram_over_plain_dead_norms", error_ratio, Hazard::dead_channels,
                     Setting::after_norm);
  cases.check_within(2, "gram_over_plain_in_block", error_ratio, Hazard::large_mean, Setting::before_block);
}

}  // namespace kiln::harness
