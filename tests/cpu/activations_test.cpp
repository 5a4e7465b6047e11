// What every functor in the list must satisfy, so a new one is tested by being there.
#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "cpu/activation.h"

namespace kiln {
namespace {

using activations::Rectifier;

// From -24 to 24 in quarters, an eighth away from the round numbers that kinks lie on.
std::vector<float> points() {
  std::vector<float> xs;
  for (int i = -96; i < 96; ++i) xs.push_back(0.25F * static_cast<float>(i) + 0.125F);
  return xs;
}

template <class Check>
void for_each_activation(Check check) {
  const auto named = [&](auto f) {
    SCOPED_TRACE(f.kName);
    check(f);
  };
  Activation::for_each(named);
  named(Rectifier{0});
  named(Rectifier{0.1F});
}

TEST(Activations, DerivativesMatchFiniteDifferences) {
  for_each_activation([](auto f) {
    constexpr float kStep = 1.0F / 32;
    for (const float x : points()) {
      const auto across = [&](float step) { return (double{f(x + step)} - f(x - step)) / (2 * step); };
      // Two steps together cancel the error of second order.
      EXPECT_NEAR(f.derivative(x), (4 * across(kStep) - across(2 * kStep)) / 3, 1e-4) << "at " << x;
    }
  });
}

TEST(Activations, TheResultGivesTheSameDerivative) {
  for_each_activation([](auto f) {
    if constexpr (requires { f.derivative_at_result(0); }) {
      for (const float x : points())
        EXPECT_FLOAT_EQ(f.derivative_at_result(f(x)), f.derivative(x)) << "at " << x;
    }
  });
}

TEST(Activations, KeepANanAndSurviveHugeInputs) {
  for_each_activation([](auto f) {
    EXPECT_TRUE(std::isnan(f(std::nanf(""))));
    for (const float x : {-3e38F, -1e4F, -100.0F, 100.0F, 1e4F, 3e38F}) {
      EXPECT_TRUE(std::isfinite(f(x)) && std::isfinite(f.derivative(x))) << "at " << x;
    }
  });
}

TEST(Activations, KinksTakePyTorchsSide) {
  using namespace activations;
  EXPECT_EQ(Rectifier{0.25F}.derivative(0), 0.25F);
  EXPECT_EQ(Relu6{}.derivative(0), 0);
  EXPECT_EQ(Relu6{}.derivative(6), 0);
  EXPECT_EQ(HardSigmoid{}.derivative(-3), 0);
  EXPECT_EQ(HardSigmoid{}.derivative(3), 0);
  EXPECT_EQ(HardSwish{}.derivative(-3), 0);
  EXPECT_EQ(HardSwish{}.derivative(3), 1);
}

TEST(Activations, TheVectorLoopsMatchTheFunctorsInPlace) {
  for_each_activation([](auto f) {
    const std::vector<float> xs = points();
    std::vector<float> y = xs;
    std::vector<float> d = xs;
    const int count = static_cast<int>(xs.size()) - 1;
    cpu::activate(f, y.data(), y.data(), count);
    cpu::derivative(f, d.data(), d.data(), count);
    for (int i = 0; i < count; ++i) {
      EXPECT_NEAR(y[i], f(xs[i]), 4e-6) << "at " << xs[i];
      EXPECT_NEAR(d[i], f.derivative(xs[i]), 4e-6) << "at " << xs[i];
    }
    EXPECT_EQ(y.back(), xs.back());
  });
}

TEST(Activations, TheListTellsThemApart) {
  EXPECT_TRUE(is_identity({}));
  EXPECT_TRUE(is_relu(Rectifier{0}));
  EXPECT_FALSE(is_relu(activations::Relu6{}));
  std::set<std::string> names;
  Activation::for_each([&]<class F>(F f) {
    const Activation any = f;
    EXPECT_TRUE(any.is<F>());
    EXPECT_STREQ(any.name(), F::kName);
    EXPECT_TRUE(names.insert(any.name()).second);
    int visits = 0;
    any.visit([&]<class Visited>(Visited) { visits += std::is_same_v<Visited, F> ? 1 : 2; });
    EXPECT_EQ(visits, 1);
  });
}

}  // namespace
}  // namespace kiln
