#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "harness/cases.h"
#include "step/devices.h"

namespace kiln::harness {
namespace {

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// The slope of f along `direction`, in float64, over a step too short to cross a ReLU's corner.
double central_difference(const Values& at, const Values& direction,
                          const std::function<double(const Values&)>& f) {
  constexpr double kStep = 1e-7;
  const auto moved = [&](double step) {
    Values values = at;
    for (size_t i = 0; i < values.size(); ++i) values[i] += step * direction[i];
    return f(values);
  };
  return (moved(kStep) - moved(-kStep)) / (2 * kStep);
}

class Gradient : public ::testing::Test {
 protected:
  void expect_slope(const Values& gradient, const Values& at, const std::function<double(const Values&)>& f) {
    const Values direction = random_values(random_, std::ssize(at), DType::fp32);
    EXPECT_NEAR(dot(gradient, direction), central_difference(at, direction, f),
                1e-4 * std::sqrt(dot(gradient, gradient)) + 1e-6);
  }

  Random random_{9, RandomUse::synthetic};
  Cluster cluster_;
  std::unique_ptr<Device> device_ = open_device("cpu", {}, cluster_);
};

TEST_F(Gradient, OfEveryOpMatchesFiniteDifferences) {
  for (const OpCase& op : all_cases().ops) {
    if (op.trusts_functor || op.stops_gradient) continue;
    const std::vector<Values> inputs = case_inputs(op, DType::fp32);
    const CaseResults results = run_kiln(op, inputs, DType::fp32, *device_, {});
    const Values weights =
        op.weights.empty() ? case_weights(std::ssize(results[0]), DType::fp32) : op.weights;
    // Many cases share a list of inputs, and use a few. The others are all moved at once.
    std::vector<Values> unused_moved = inputs;
    for (size_t input = 0, result = 1; input < inputs.size(); ++input) {
      if (op.inputs[input].kind == Kind::constant) continue;
      const Values& gradient = results[result++];
      if (dot(gradient, gradient) == 0) {
        for (double& value : unused_moved[input]) value += 1e-4 * random_.uniform(-1, 1);
        continue;
      }
      SCOPED_TRACE(op.name + ", input " + std::to_string(input));
      expect_slope(gradient, inputs[input], [&](const Values& values) {
        std::vector<Values> changed = inputs;
        changed[input] = values;
        return dot(run_oracle(op, changed, DType::fp32)[0], weights);
      });
    }
    if (unused_moved == inputs) continue;
    EXPECT_NEAR(dot(run_oracle(op, unused_moved, DType::fp32)[0], weights),
                dot(run_oracle(op, inputs, DType::fp32)[0], weights), 1e-8)
        << op.name;
  }
}

TEST_F(Gradient, OfTheLossMatchesFiniteDifferences) {
  const std::vector<ClassTarget> targets{{2}, {0, 6, 0.3F}, {}};
  const Values values = random_values(random_, 21, DType::fp32);
  Trial trial(*device_, DType::fp32, true);
  const Tensor logits = trial.feed({3, 7}, values, DType::fp32);
  // Scaled, so that the loss's own gradient is computed during the step and cannot be folded into forward.
  const Tensor loss =
      cross_entropy(logits, trial.feed_bytes(records<ClassTarget>(3), targets), 0.2F).loss * 3;
  expect_slope(
      trial.run_with_gradients({}, {loss, trial.feed({}, {1}, DType::fp32), {logits}})[0], values,
      [&](const Values& moved) {
        const reference::Tape tape(true);
        return 3 * reference::class_loss(variables({3, 7}, moved), targets, {.smoothing = 0.2F}).loss.value;
      });
}

// A random tangle of ops, with fan-out, dead ends and shared parameters.
template <class Operand>
Operand tangle(const std::vector<Operand>& in, uint64_t seed) {
  Random random(seed, RandomUse::synthetic);
  std::vector<Operand> pool{in[0], in[1]};
  const auto pick = [&] {
    return pool[pool.size() - 1 - random.below(std::min<int64_t>(4, std::ssize(pool)))];
  };
  for (int i = 0; i < 14; ++i) {
    const Operand a = pick();
    const Operand b = pick();
    const std::function<Operand()> ops[] = {[&] { return a + b; },
                                            [&] { return leaky_relu(a, 0.25F); },
                                            [&] {
                                              return batch_norm(a, {in[2], in[3], in[4], in[4]});
                                            },
                                            [&] { return add_bias(a, in[3]); },
                                            [&] { return conv2d(a, in[5], {.padding = 1}); },
                                            [&] { return relu(a + b); }};
    pool.push_back(ops[random.below(std::size(ops))]());
  }
  return pool.back() + pool[pool.size() / 2];
}

TEST_F(Gradient, OfRandomGraphsMatchesTheOracleWhateverTheCompilerDoes) {
  const Shape image{2, 3, 5, 4};
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const auto formula = [seed](const auto& in) { return tangle(in, seed); };
    const OpCase op{"tangle",
                    {{image},
                     {image},
                     {{4}, Kind::vector, 1, 0.2},
                     {{4}, Kind::vector},
                     {{4}, Kind::constant},
                     {{4, 3, 3, 4}, Kind::activation, 0, 0.2}},
                    formula,
                    formula};
    const std::vector<Values> inputs = case_inputs(op, DType::fp32);
    const auto joined = [](const CaseResults& results) {
      Values all;
      for (const Values& values : results) all.insert(all.end(), values.begin(), values.end());
      return all;
    };
    const auto run = [&](const CompileOptions& options) {
      return joined(run_kiln(op, inputs, DType::fp32, *device_, options));
    };
    const Values expected = joined(run_oracle(op, inputs, DType::fp32));
    const Values optimised = run({});
    EXPECT_LT(relative_error(optimised, expected), 1e-4) << "seed " << seed;
    EXPECT_LT(relative_error(run({.fuse = false}), expected), 1e-4) << "seed " << seed;
    EXPECT_EQ(run({.reuse_memory = false}), optimised) << "seed " << seed;
    EXPECT_EQ(run({.poison = true, .recompute = true}), optimised) << "seed " << seed;
    EXPECT_EQ(run({.poison = true}), optimised) << "seed " << seed;
  }
}

}  // namespace
}  // namespace kiln::harness
