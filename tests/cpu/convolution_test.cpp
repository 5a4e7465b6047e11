// kiln's own convolutions against direct sums in float64, at sizes that are cut into several blocks.
#include "cpu/convolution.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "cpu/device.h"
#include "cpu/method.h"

namespace kiln::cpu {
namespace {

using kernels::Convolution;
using kernels::ConvPass;
using kernels::ConvShape;
using Floats = std::vector<float>;

constexpr ConvPass kPasses[] = {ConvPass::forward, ConvPass::data_gradient, ConvPass::filter_gradient};

Floats noise(int64_t count, int seed) {
  std::mt19937 source(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Floats values(count);
  for (float& value : values) value = uniform(source);
  return values;
}

struct Problem {
  explicit Problem(const ConvShape& s)
      : shape(s),
        x(noise(s.batch * s.height * s.width * s.in_channels, 1)),
        filter(noise(s.out_channels * s.filter_height * s.filter_width * s.in_channels, 2)),
        y(noise(s.batch * s.out_height() * s.out_width() * s.out_channels, 3)) {}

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
    for (int64_t pixel = 0; pixel < s.batch * s.out_height() * s.out_width(); ++pixel) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t line = pixel / s.out_width();
        const int64_t row = line % s.out_height() * s.stride + tap / s.filter_width - s.padding;
        const int64_t column = pixel % s.out_width() * s.stride + tap % s.filter_width - s.padding;
        if (row < 0 || row >= s.height || column < 0 || column >= s.width) continue;
        const int64_t in = ((line / s.out_height() * s.height + row) * s.width + column) * s.in_channels;
        for (int64_t k = 0; k < s.out_channels; ++k) {
          const int64_t out = pixel * s.out_channels + k;
          const int64_t weight = (k * taps + tap) * s.in_channels;
          for (int64_t c = 0; c < s.in_channels; ++c) {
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

Floats result_on(int threads, const Problem& problem, ConvPass pass) {
  Floats result(problem.result_size(pass), NAN);
  Convolution call = problem.call(pass);
  call.result = result.data();
  run_on(threads, call);
  return result;
}

void expect_close(const Floats& actual, const std::vector<double>& expected) {
  const double tolerance = 1e-5 * std::ranges::max(expected);
  for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], tolerance) << "at " << i;
}

ConvShape shape_of(int batch, int height, int width, int inputs, int outputs, int side, int stride,
                   int padding) {
  return {DType::fp32, batch, height, width, inputs, outputs, side, side, stride, padding};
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

TEST_P(Winograd, AppliesTheEpilogueOverItsResidual) {
  const Problem problem(GetParam());
  const Floats shift = noise(problem.shape.out_channels, 4);
  std::vector<double> expected = problem.direct(ConvPass::forward);
  for (size_t i = 0; i < expected.size(); ++i) {
    const double sum = expected[i] + shift[i % shift.size()] + problem.y[i];
    expected[i] = sum > 0 ? sum : sum / 4;
  }
  Floats result = problem.y;
  Convolution call = problem.call(ConvPass::forward);
  call.residual = call.result = result.data();
  call.shift = shift.data();
  call.slope = 0.25F;
  run_on(3, call);
  expect_close(result, expected);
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

INSTANTIATE_TEST_SUITE_P(
    Shapes, Patches,
    testing::Values(shape_of(3, 19, 21, 18, 7, 1, 1, 0), shape_of(2, 5, 7, 530, 550, 1, 1, 0),
                    shape_of(2, 15, 22, 40, 24, 1, 2, 0), shape_of(3, 21, 18, 75, 19, 3, 2, 1),
                    shape_of(1, 2, 2, 16, 16, 3, 2, 3)));  // Windows wholly in the padding.

}  // namespace
}  // namespace kiln::cpu
