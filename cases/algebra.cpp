// Arithmetic, pointwise functions and reductions: all that the pointwise kernel interprets.
#include <cmath>

#include "harness/cases.h"

namespace kiln::harness {
namespace {

void add_sums_and_rectifiers(Cases& cases) {
  const CaseInput x{{3, 7, 11, 13}};
  cases.add("add", {x, x}, [](const auto& in) { return in[0] + in[1]; });
  cases.add("add_relu", {x, x}, [](const auto& in) { return relu(in[0] + in[1]); });
  cases.add("add_relu_two_gradients", {x, x}, [](const auto& in) {
    const auto y = relu(in[0] + in[1]);
    return y * 0.5F + y;
  });
  cases.add("leaky_relu", {x}, [](const auto& in) { return leaky_relu(in[0], 0.1F); });
  cases.add("fan_out", {x}, [](const auto& in) { return (in[0] + in[0]) + (in[0] * 0.5F + relu(in[0])); });
}

void add_functions(Cases& cases) {
  const CaseInput x{{3, 7, 11, 13}};
  const CaseInput positive{x.shape, Kind::activation, 3, 0.5};
  cases.add("subtract", {x, x}, [](const auto& in) { return in[0] - in[1]; });
  cases.add("multiply", {x, x}, [](const auto& in) { return in[0] * in[1]; });
  cases.add("divide", {x, positive}, [](const auto& in) { return in[0] / in[1]; });
  cases.add("numbers_on_either_side", {positive},
            [](const auto& in) { return (2 - in[0]) * 3 + (1 + 5 / in[0]) - 0.5F * (-in[0] / 4 - 1); });
  cases.add("maximum", {x, x}, [](const auto& in) { return maximum(in[0], in[1]) + maximum(0.5F, in[0]); });
  cases.add("minimum", {x, x}, [](const auto& in) { return minimum(in[0], in[1]) + minimum(in[1], 0.5F); });
  cases.add("maximum_of_equals", {x, x},
            [](const auto& in) { return maximum(in[0], maximum(in[0], in[1])) - minimum(in[1], in[1]); });
  cases.add("clamp", {x}, [](const auto& in) { return clamp(in[0], -0.5F, 1); });
  cases.add("pow_whole", {x}, [](const auto& in) { return pow(in[0], 2) + pow(in[0], 3) + pow(in[0], 0); });
  cases.add("pow", {positive}, [](const auto& in) { return pow(in[0], 1.7F) + pow(in[0], -0.5F) * 9; });
  cases.add("exp", {x}, [](const auto& in) { return exp(in[0]); });
  cases.add("log", {positive}, [](const auto& in) { return log(in[0]); });
  cases.add("sqrt", {positive}, [](const auto& in) { return sqrt(in[0]); });
  cases.add("rsqrt", {positive}, [](const auto& in) { return rsqrt(in[0]); });
  cases.add("abs", {x}, [](const auto& in) { return abs(in[0]); });
  // Too long for one launch.
  cases.add("long_chain", {{{3, 7, 13}}, {{13}, Kind::vector}}, [](const auto& in) {
    auto y = in[0];
    for (int link = 0; link < 70; ++link) y = y + 0.02F * tanh(y * in[1]);
    return y;
  });
}

void add_broadcasts(Cases& cases) {
  const auto add = [&](const char* name, const Shape& a, const Shape& b, Kind kind = Kind::activation) {
    cases.add(fmt::format("broadcast_{}", name), {{a}, {b, kind}},
              [](const auto& in) { return in[0] * sigmoid(in[1]); });
  };
  add("channels", {3, 7, 11, 24}, {24}, Kind::vector);
  add("odd_channels", {3, 7, 11, 13}, {13}, Kind::vector);
  add("wide_channels", {2, 3, 2501}, {2501});
  add("images_and_channels", {3, 7, 11, 40}, {3, 1, 1, 40});
  add("pixels", {3, 7, 11, 13}, {3, 7, 11, 1});
  add("rows", {3, 7, 11, 13}, {7, 1, 1});
  add("scalar", {3, 7, 11, 13}, {}, Kind::vector);
  add("both_ways", {3, 1, 11, 1}, {7, 1, 13});
  add("many_rows", {5, 61, 67, 8}, {8}, Kind::vector);
  cases.add("broadcast_three_ways", {{{3, 7, 5, 16}}, {{16}, Kind::vector}, {{3, 1, 1, 16}}, {{7, 5, 1}}},
            [](const auto& in) { return silu(in[0] * in[1] + in[2]) * in[3]; });
  cases.add("layer_norm_as_a_formula", {{{3, 7, 5, 24}}, {{24}, Kind::vector}, {{24}, Kind::vector}},
            [](const auto& in) {
              const auto centred = in[0] - mean(in[0], {-1}, true);
              return centred * rsqrt(mean(centred * centred, {-1}, true) + 1e-5F) * in[1] + in[2];
            });
}

void add_reductions(Cases& cases) {
  const auto add = [&](const char* name, const Shape& shape, const std::vector<int>& axes, bool keep) {
    const std::vector<CaseInput> x{{shape, Kind::activation, 0.5}};
    cases.add(fmt::format("sum_{}", name), x, [=](const auto& in) { return sum(in[0] * in[0], axes, keep); });
    cases.add(fmt::format("mean_{}", name), x, [=](const auto& in) { return mean(in[0], axes, keep); });
    // In 16 bits many maxima are equal.
    cases.add(fmt::format("max_{}", name), x, [=](const auto& in) { return max(in[0], axes, keep); });
  };
  add("of_pixels", {3, 7, 11, 24}, {1, 2}, true);
  add("of_channels", {3, 7, 11, 13}, {-1}, false);
  add("of_long_rows", {3, 4099}, {1}, true);
  add("of_alternate_axes", {3, 7, 5, 13}, {2, 0}, false);
  add("of_many_rows", {9001, 5}, {0}, false);
  cases.add("over_all_axes", {{{7, 61, 97}, Kind::activation, 0.5}},
            [](const auto& in) { return sum(in[0]) * 1e-4F + mean(in[0] * in[0]) + max(in[0]); });
}

// The root's gradient is infinite wherever the activation is off, and must not get past it. Inputs are 1 or
// -1, so that none lies near the kink.
double gradient_through_zero(Device& device, DType precision) {
  const Shape shape{2, 4, 6, 8};
  Random random(3, RandomUse::synthetic);
  Values signs(elements(shape));
  for (double& sign : signs) sign = random.chance(0.5) ? 1 : -1;
  const auto gradients = [&](bool fuse, Tensor (*activation)(Tensor)) {
    Trial trial(device, precision, true);
    const Tensor x = trial.feed(shape, signs, precision);
    const Tensor ones = trial.feed({8}, Values(8, 1), DType::fp32);
    const Tensor zeros = trial.feed({8}, Values(8, 0), DType::fp32);
    const auto normed = [&] { return batch_norm(x, {ones, zeros, zeros, ones}); };
    const auto root = [&](Tensor z) { return sqrt(activation(z)); };
    const Tensor y = root(normed()) + root(normed() + x) + root(normed() + normed()) +
                     root(add_bias(x, zeros)) + avg_pool(root(upsample_nearest(x, 2)), {2});
    const Tensor seed = trial.feed(shape, case_weights(elements(shape), precision), precision);
    return trial.run_with_gradients({}, {y, seed, {x, ones, zeros}}, {.fuse = fuse});
  };
  double error = 0;
  for (const auto activation : {+[](Tensor z) { return relu(z); }, +[](Tensor z) { return relu6(z); }}) {
    const std::vector<Values> fused = gradients(true, activation);
    const std::vector<Values> unfused = gradients(false, activation);
    for (size_t i = 0; i < fused.size(); ++i) error = worse(error, relative_error(fused[i], unfused[i]));
  }
  return error;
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
  const Shape shape{std::ssize(values)};
  const Tensor converted = trial.feed(shape, values, precision);
  const Tensor in_chain = cast(trial.feed(shape, values, DType::fp32) * 1, precision);
  double wrong = 0;
  for (const Values& actual : trial.run({converted, in_chain})) {
    for (size_t i = 0; i < values.size(); ++i)
      wrong += actual[i] == reference::round_to(precision, values[i]) ? 0 : 1;
  }
  return wrong;
}

}  // namespace

void algebra_cases(Cases& cases) {
  add_sums_and_rectifiers(cases);
  add_functions(cases);
  add_broadcasts(cases);
  add_reductions(cases);
  cases.check("infinite_gradient_meets_flat_activation", gradient_through_zero);
  cases.check_within(0, "rounding", rounding_error);
}

}  // namespace kiln::harness
