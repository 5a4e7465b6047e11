// What the compiler makes of a formula. cases/algebra.cpp checks the values.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness/cases.h"
#include "kiln/layers.h"
#include "ops/internal.h"
#include "step/devices.h"
#include "support/support.h"

namespace kiln::harness {
namespace {

using testing::fails_with;

class Algebra : public ::testing::Test {
 protected:
  Tensor input(const Shape& shape, DType dtype = DType::bf16) { return graph_.input({dtype, shape}); }

  // The kernels that compute `y`, and then its gradient by the sources.
  std::string launches(Tensor y, const Tensors& sources = {}) {
    for (TracedParameter& parameter : graph_.parameters())
      graph_.value(parameter.tensor).home = graph_.value(graph_.input(type_of(parameter.tensor))).home;
    graph_.output(y);
    const Gradients::Seed seed{y, graph_.input(type_of(y))};
    Purpose purpose;
    if (!sources.empty()) {
      purpose.differentiate = [&](Graph&) {
        Gradients gradients({&seed, 1}, sources);
        for (const Tensor source : sources) graph_.output(gradients.of(source));
      };
    }
    program_ = compile(graph_, {}, purpose);
    std::vector<std::string_view> names;
    names.reserve(program_.instructions.size());
    for (const Instruction& instruction : program_.instructions) names.push_back(instruction.call.name());
    return fmt::format("{}", fmt::join(names, " "));
  }

  Graph graph_{{.precision = DType::bf16, .training = true}};
  Program program_;
};

TEST_F(Algebra, AChainIsOneLaunchEachWayAndStoresNothingBetween) {
  const Tensor x = input({8, 14, 14, 64});
  const Tensor skip = input(x.shape());
  const Tensor scale = input({64}, DType::fp32);
  const Tensor shift = input({64}, DType::fp32);
  const Tensor z = x * scale + shift;
  const Tensor y = clamp(0.5F * z * (1 + tanh(0.8F * (z + 0.04F * pow(z, 3)))), -1, 6) - abs(skip) / 2;
  EXPECT_EQ(launches(y, {x, skip, scale, shift}), "pointwise pointwise");
  // x, skip and y, and then x, skip, dy and two gradients. The vectors' partial sums are the rest.
  EXPECT_NEAR(static_cast<double>(program_.bytes_moved()) / static_cast<double>(type_of(x).bytes()), 8, 0.2);
}

TEST_F(Algebra, AReductionTakesInTheChainBeforeIt) {
  const Tensor x = input({8, 1000});
  const Tensor target = input(x.shape());
  EXPECT_EQ(launches(mean(pow(sigmoid(x) - target, 2)), {x}), "pointwise pointwise");
}

TEST_F(Algebra, SqueezeExciteIsSixLaunches) {
  const Scope s(graph_);
  const Tensor x = input({8, 14, 14, 96});
  Tensor gate = mean(x, {1, 2}, /*keep=*/true);
  gate = silu(Conv{.channels = 24, .bias = true}(s / "reduce", gate));
  const Tensor y = x * sigmoid(Conv{.channels = x.channels(), .bias = true}(s / "expand", gate));
  EXPECT_EQ(launches(y), "pointwise conv_forward channel_affine conv_forward channel_affine pointwise");
}

TEST_F(Algebra, RearrangingThatMovesNothingIsFree) {
  const Tensor x = input({4, 1, 6});
  const Tensor same = concat({slice(permute(exp(x), {1, 0, 2}), 1, 0, 4)}, 0);
  EXPECT_EQ(launches(stop_gradient(same)), "pointwise");
}

TEST_F(Algebra, AnFp32VectorDoesNotWidenAnImage) {
  const Tensor x = input({2, 3, 5});
  const Tensor wide = input(x.shape(), DType::fp32);
  EXPECT_EQ((input({5}, DType::fp32) * x).dtype(), DType::bf16);
  EXPECT_EQ(matmul(x, input({5, 7}, DType::fp32)).dtype(), DType::bf16);
  EXPECT_EQ((x + wide).dtype(), DType::fp32);
  EXPECT_EQ(concat({x, wide}, 1).dtype(), DType::fp32);
  EXPECT_EQ(sum(x, {1}).dtype(), DType::bf16);
  EXPECT_EQ(sum(x).dtype(), DType::fp32);
}

TEST_F(Algebra, NorDoesAParameterWidenABatchOfOne) {
  const Tensor places = Scope(graph_).parameter("places", {1, 3, 5}, Role::affine, Init::constant(0));
  for (const int batch : {1, 2}) {
    const Tensor x = exp(input({batch, 3, 5}));
    EXPECT_EQ((x + places).dtype(), DType::bf16);
    EXPECT_EQ((tanh(places * places) * x).dtype(), DType::bf16);
    EXPECT_EQ((places * input(x.shape(), DType::fp32) + x).dtype(), DType::fp32);
  }
}

TEST_F(Algebra, LayerNormsGradientStoresNoWideTensor) {
  const Tensor x = input({32, 14, 14, 64});
  const Tensor spread = input({32, 14, 14, 1});
  const Tensor gamma = input({64}, DType::fp32);
  const Tensor beta = input({64}, DType::fp32);
  EXPECT_EQ(launches(x * rsqrt(spread) * gamma + beta, {x, spread, gamma, beta}),
            "pointwise pointwise pointwise");
  // x and y; x and dy for the vectors; x, dy and dx.
  EXPECT_NEAR(static_cast<double>(program_.bytes_moved()) / static_cast<double>(type_of(x).bytes()), 7, 0.2);
}

TEST_F(Algebra, ASpaceTooLargeToIndexIsRefused) {
  EXPECT_THROW(launches(mean(input({65536, 1}) * input({65536}))), TensorTooLarge);
}

TEST_F(Algebra, LayersNameAnInputThatIsNoBatch) {
  const Scope s(graph_);
  const Tensor scalar = mean(input({4}));
  EXPECT_TRUE(fails_with([&] { BatchNorm{}(s / "bn", scalar); }, {"bn: BatchNorm", "[]"}));
  EXPECT_TRUE(fails_with([&] { Dense{10}(s / "fc", scalar); }, {"fc: Dense", "[]"}));
  EXPECT_TRUE(fails_with([&] { BatchNorm{}(s / "bn", {}); }, {"BatchNorm", "no tensor"}));
  EXPECT_TRUE(fails_with([&] { Dense{10}(s / "fc", {}); }, {"Dense", "no tensor"}));
  EXPECT_TRUE(fails_with([&] { normalize_images({}, {}); }, {"normalize_images", "no tensor"}));
}

TEST_F(Algebra, MistakesAreNamed) {
  const Tensor x = input({2, 3, 5});
  const Tensor other = input({2, 4, 6});
  EXPECT_TRUE(fails_with([&] { x* other; }, {"multiply", "[2, 3, 5]", "[2, 4, 6]"}));
  EXPECT_TRUE(fails_with([&] { sum(x, {3}); }, {"sum", "axis 3"}));
  EXPECT_TRUE(fails_with([&] { mean(x, {2, -1}); }, {"mean", "twice"}));
  EXPECT_TRUE(fails_with([&] { clamp(x, 1, 0); }, {"clamp", "low end"}));
  EXPECT_TRUE(fails_with([&] { slice(x, 1, 2, 4); }, {"slice", "2 to 4", "[2, 3, 5]"}));
  EXPECT_TRUE(fails_with([&] { slice(x, 1, 2, 2); }, {"slice", "2 to 2"}));
  EXPECT_TRUE(fails_with([&] { permute(x, {0, 1, 1}); }, {"permute", "{0, 1, 1}"}));
  EXPECT_TRUE(fails_with([&] { permute(x, {1, 0}); }, {"permute", "{1, 0}"}));
  EXPECT_TRUE(fails_with([&] { concat({x, other}, 1); }, {"concat", "[2, 3, 5]", "[2, 4, 6]"}));
  EXPECT_TRUE(fails_with([&] { concat({}, 0); }, {"concat", "no tensors"}));
  EXPECT_TRUE(fails_with([&] { matmul(x, other); }, {"matmul", "[2, 3, 5]", "[2, 4, 6]"}));
  EXPECT_TRUE(fails_with([&] { matmul(x, input({3, 5, 2})); }, {"matmul's batch", "[2]", "[3]"}));
  EXPECT_TRUE(fails_with([&] { exp(input({4}, DType::uint8)); }, {"exp", "uint8"}));
}

TEST(StopGradient, KeepsTheValueAndDropsTheGradient) {
  Cluster alone;
  const std::unique_ptr<Device> device = open_device("cpu", {}, alone);
  for (const bool fuse : {true, false}) {
    Trial trial(*device, DType::fp32, true);
    const Tensor x = trial.feed({2}, {3, -5}, DType::fp32);
    const Tensor y = x * stop_gradient(x * x);
    const Tensor seed = trial.feed({2}, {1, 2}, DType::fp32);
    EXPECT_EQ(trial.run_with_gradients({y}, {y, seed, {x}}, {.fuse = fuse}),
              (std::vector<Values>{{27, -125}, {9, 50}}));
  }
}

}  // namespace
}  // namespace kiln::harness
