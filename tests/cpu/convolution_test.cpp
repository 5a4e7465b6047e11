// kiln's own convolutions against direct sums in float64, at sizes that are cut into several blocks.
#include "cpu/convolution.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "base/half.h"
#include "cpu/device.h"
#include "cpu/method.h"

namespace kiln::cpu {
namespace {

using kernels::Convolution;
using kernels::ConvPass;
using kernels::ConvShape;
using Floats = std::vector<float>;

constexpr ConvPass kPasses[] = {ConvPass::forward, ConvPass::data_gradient, ConvPass::filter_gradient};

Floats noise(int64_t count, int seed, DType dtype = DType::fp32) {
  std::mt19937 source(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Floats values(count);
  for (float& value : values)
    value = dtype == DType::bf16 ? from_bf16(to_bf16(uniform(source))) : uniform(source);
  return values;
}

struct Problem {
  explicit Problem(const ConvShape& s)
      : shape(s),
        x(noise(s.batch * s.height * s.width * s.in_channels, 1, s.dtype)),
        filter(
            noise(s.out_channels * s.filter_height * s.filter_width * s.in_channels / s.groups, 2, s.dtype)),
        y(noise(s.batch * s.out_height() * s.out_width() * s.out_channels, 3, s.dtype)) {}

  Convolution call(ConvPass pass) const {
    return {.pass = pass,
            .shape = shape,
            .x = pass == ConvPass::data_gradient ? nullptr : x.data(),
            .filter = pass == ConvPass::filter_gradient ? nullptr : filter.data(),
            .y = pass == ConvPass::forward ? nullptr : y.data()};
  }

  size_t result_size(ConvPass pass) const {
    return (pass == ConvPass::forward ? y : (pass == ConvPass::data_gradient ? x : filter)).size();
  }

  std::vector<double> direct(ConvPass pass) const {
    const ConvShape& s = shape;
    std::vector<double> sums(result_size(pass));
    const int64_t taps = s.filter_height * s.filter_width;
    const int64_t depth = s.in_channels / s.groups;
    for (int64_t pixel = 0; pixel < s.batch * s.out_height() * s.out_width(); ++pixel) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t line = pixel / s.out_width();
        const int64_t row = line % s.out_height() * s.stride.height +
                            tap / s.filter_width * s.dilation.height - s.padding.top;
        const int64_t column =
            pixel % s.out_width() * s.stride.width + tap % s.filter_width * s.dilation.width - s.padding.left;
        if (row < 0 || row >= s.height || column < 0 || column >= s.width) continue;
        const int64_t start = ((line / s.out_height() * s.height + row) * s.width + column) * s.in_channels;
        for (int64_t k = 0; k < s.out_channels; ++k) {
          const int64_t out = pixel * s.out_channels + k;
          const int64_t weight = (k * taps + tap) * depth;
          const int64_t in = start + k / (s.out_channels / s.groups) * depth;
          for (int64_t c = 0; c < depth; ++c) {
            if (pass == ConvPass::forward) sums[out] += double{x[in + c]} * filter[weight + c];
            if (pass == ConvPass::data_gradient) sums[in + c] += double{y[out]} * filter[weight + c];
            if (pass == ConvPass::filter_gradient) sums[weight + c] += double{y[out]} * x[in + c];
          }
        }
      }
    }
    return sums;
  }

  ConvShape shape;
  Floats x, filter, y;
};

// The scratch memory starts as NaN, which shows any part that is read before it is written.
void run_on(int threads, const Convolution& call) {
  Cluster alone;
  const auto device = open_device({.threads = threads}, alone);
  constexpr size_t kEnough = size_t{96} << 20;
  Workspace workspace;
  workspace.reserve(kEnough);
  std::memset(workspace.data(), 0xff, kEnough);
  prepare_convolution(call, workspace)();
}

// Runs a call whose tensors are given as floats, in the type of its shape.
void run_into(Floats& result, int threads, const Problem& problem, Convolution call) {
  if (call.shape.dtype == DType::fp32) {
    call.result = result.data();
    return run_on(threads, call);
  }
  const auto narrowed = [](const Floats& values) {
    std::vector<uint16_t> bits(values.size());
    std::ranges::transform(values, bits.begin(), to_bf16);
    return bits;
  };
  const auto x = narrowed(problem.x), filter = narrowed(problem.filter), y = narrowed(problem.y);
  auto bits = narrowed(result);
  if (call.x != nullptr) call.x = x.data();
  if (call.filter != nullptr) call.filter = filter.data();
  if (call.y != nullptr) call.y = y.data();
  if (call.residual != nullptr) call.residual = bits.data();
  call.result = bits.data();
  run_on(threads, call);
  std::ranges::transform(bits, result.begin(), from_bf16);
}

Floats result_on(int threads, const Problem& problem, ConvPass pass) {
  Floats result(problem.result_size(pass), NAN);
  run_into(result, threads, problem, problem.call(pass));
  return result;
}

// bf16 may differ by one rounding of the result.
void expect_close(const Floats& actual, const std::vector<double>& expected, DType dtype = DType::fp32) {
  const double rounding = dtype == DType::bf16 ? 0x1p-8 : 0;
  const double tolerance = 1e-5 * std::ranges::max(expected);
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], tolerance + rounding * std::abs(expected[i])) << "at " << i;
}

ConvShape shape_of(int batch, int height, int width, int inputs, int outputs, PerAxis kernel, PerAxis stride,
                   Padding padding, int groups = 1, PerAxis dilation = 1) {
  return {DType::fp32,   batch,        height, width,   inputs, outputs,
          kernel.height, kernel.width, stride, padding, groups, dilation};
}

ConvShape in_type(DType dtype, ConvShape shape) {
  shape.dtype = dtype;
  return shape;
}

class Winograd : public testing::TestWithParam<ConvShape> {};

TEST_P(Winograd, MatchesDirectSumsOnAnyNumberOfThreads) {
  ASSERT_TRUE(suits_winograd(GetParam()));
  const Problem problem(GetParam());
  for (const ConvPass pass : kPasses) {
    SCOPED_TRACE(problem.call(pass).name());
    const std::vector<double> expected = problem.direct(pass);
    const Floats alone = result_on(1, problem, pass);
    const Floats shared = result_on(5, problem, pass);
    expect_close(alone, expected);
    expect_close(shared, expected);
    EXPECT_TRUE(shared == (pass == ConvPass::filter_gradient ? result_on(5, problem, pass) : alone));
  }
}

TEST_P(Winograd, RoundsBf16Once) {
  const Problem problem(in_type(DType::bf16, GetParam()));
  for (const ConvPass pass : kPasses) {
    SCOPED_TRACE(problem.call(pass).name());
    expect_close(result_on(5, problem, pass), problem.direct(pass), DType::bf16);
  }
}

TEST_P(Winograd, KeepsNanInBf16) {
  Problem problem(in_type(DType::bf16, GetParam()));
  problem.x[0] = NAN;
  EXPECT_TRUE(std::isnan(result_on(1, problem, ConvPass::forward)[0]));
}

TEST_P(Winograd, AppliesTheEpilogueOverItsResidual) {
  for (const DType dtype : {DType::fp32, DType::bf16}) {
    const Problem problem(in_type(dtype, GetParam()));
    const Floats shift = noise(problem.shape.out_channels, 4);
    std::vector<double> expected = problem.direct(ConvPass::forward);
    for (size_t i = 0; i < expected.size(); ++i) {
      const double sum = expected[i] + shift[i % shift.size()] + problem.y[i];
      expected[i] = sum > 0 ? sum : sum / 4;
    }
    Floats result = problem.y;
    Convolution call = problem.call(ConvPass::forward);
    call.residual = result.data();
    call.shift = shift.data();
    call.activation = activations::Rectifier{0.25F};
    run_into(result, 3, problem, call);
    expect_close(result, expected, dtype);
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, Winograd,
                         testing::Values(shape_of(3, 45, 38, 18, 37, 3, 1, 1),  // Many ragged tiles.
                                         shape_of(3, 7, 12, 275, 21, 3, 1, 1),  // Several blocks of depth.
                                         shape_of(3, 12, 7, 16, 290, 3, 1, 1),  // Slices of the outputs.
                                         shape_of(41, 3, 3, 32, 80, 3, 1, 1)));

class Patches : public testing::TestWithParam<ConvShape> {};

TEST_P(Patches, MatchDirectSumsOnAnyNumberOfThreads) {
  ASSERT_TRUE(suits_patches(GetParam()));
  const Problem problem(GetParam());
  for (const ConvPass pass : kPasses) {
    SCOPED_TRACE(problem.call(pass).name());
    const std::vector<double> expected = problem.direct(pass);
    for (const int threads : {1, 5}) expect_close(result_on(threads, problem, pass), expected);
  }
}

TEST_P(Patches, SumBf16InFp32) {
  const Problem problem(in_type(DType::bf16, GetParam()));
  const std::vector<double> expected = problem.direct(ConvPass::filter_gradient);
  for (const int threads : {1, 5})
    expect_close(result_on(threads, problem, ConvPass::filter_gradient), expected, DType::bf16);
}

INSTANTIATE_TEST_SUITE_P(
    Shapes, Patches,
    testing::Values(shape_of(3, 19, 21, 18, 7, 1, 1, 0), shape_of(2, 5, 7, 530, 550, 1, 1, 0),
                    shape_of(2, 15, 22, 40, 24, 1, 2, 0),
                    shape_of(2, 15, 22, 20, 24, {2, 3}, {3, 2}, {0, 2, 1, 0}),
                    shape_of(2, 9, 11, 20, 24, {1, 3}, 1, {0, 1}),
                    shape_of(2, 9, 11, 20, 24, 1, 1, {0, 1, 0, 2}), shape_of(3, 21, 18, 75, 19, 3, 2, 1),
                    shape_of(1, 2, 2, 16, 16, 3, 2, 3)));  // Windows wholly in the padding.

// Each differs in one way from a shape that one of kiln's own methods takes.
class NearMisses : public testing::TestWithParam<ConvShape> {};

ConvShape near_winograd(PerAxis stride, Padding padding, int groups = 1, PerAxis dilation = 1) {
  return shape_of(2, 21, 18, 32, 64, 3, stride, padding, groups, dilation);
}

ConvShape near_patches(PerAxis kernel, int groups = 1, PerAxis dilation = 1) {
  return shape_of(2, 15, 12, 32, 64, kernel, kernel == 1 ? 1 : 2, 0, groups, dilation);
}

TEST(OwnMethods, TakeTheShapesThatTheNearMissesComeFrom) {
  EXPECT_TRUE(suits_winograd(near_winograd(1, 1)));
  EXPECT_TRUE(suits_patches(near_patches(1)));
  EXPECT_TRUE(suits_patches(near_patches(3)));
}

TEST_P(NearMisses, AreLeftToTheLibraryAndMatchDirectSums) {
  EXPECT_FALSE(suits_winograd(GetParam()));
  EXPECT_FALSE(suits_patches(GetParam()));
  const Problem problem(GetParam());
  for (const ConvPass pass : kPasses) {
    SCOPED_TRACE(problem.call(pass).name());
    expect_close(result_on(3, problem, pass), problem.direct(pass));
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, NearMisses,
                         testing::Values(near_winograd({1, 2}, 1), near_winograd({2, 1}, 1),
                                         near_winograd(1, {1, 0}), near_winograd(1, {1, 0, 1, 1}),
                                         near_winograd(1, {1, 1, 1, 2}), near_winograd(1, 1, 2),
                                         near_winograd(1, 1, 32), near_winograd(1, 1, 1, {1, 2}),
                                         near_winograd(1, 1, 1, {2, 1}), near_patches(1, 2),
                                         near_patches(3, 2), near_patches(3, 1, {1, 2}),
                                         near_patches(3, 1, {2, 1})));

}  // namespace
}  // namespace kiln::cpu
