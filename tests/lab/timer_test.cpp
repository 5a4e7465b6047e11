#include "lab/timer.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/library.h"
#include "kiln/random.h"
#include "step/devices.h"

namespace kiln::lab {
namespace {

TEST(Noise, CoversTheTrueMedianNineteenTimesInTwenty) {
  Random random(2, RandomUse::synthetic);
  for (const size_t count : {30, 400}) {
    int covered = 0;
    for (int trial = 0; trial < 400; ++trial) {
      std::vector<double> seconds(count);
      for (double& sample : seconds) sample = std::exp(0.2 * random.normal());
      const Measurement found = measurement_of(seconds);
      covered += std::abs(found.median - 1) <= found.noise * found.median ? 1 : 0;
    }
    EXPECT_NEAR(covered, 380, 16) << count;
  }
}

TEST(Noise, EndsTheSamplingOnceItIsLowAndTheClockOtherwise) {
  Cluster alone;
  const std::unique_ptr<Device> device = open_device("cpu", {.threads = 1}, alone);
  const auto samples = [&](double max_noise, double max_seconds) {
    return Timer(*device, {.cold = false, .max_noise = max_noise, .max_seconds = max_seconds})
        .time({[] {}})[0]
        .samples;
  };
  EXPECT_EQ(samples(INFINITY, INFINITY), 10);
  EXPECT_EQ(samples(0, 0), 5);
}

TEST(Roof, CountsOnlyTheProductsThatWinogradDoes) {
  Cluster alone;
  const std::unique_ptr<Device> device = open_device("cpu", {.threads = 1}, alone);
  const auto share_done = [&](int side) {
    const KernelCall call(
        kernels::Convolution{.shape = {DType::fp32, 8, 32, 32, 64, 64, side, side, 1, side / 2}});
    return device->flops_done(call) / call.flops();
  };
  EXPECT_EQ(share_done(1), 1);
#ifdef __x86_64__
  EXPECT_EQ(share_done(3), __builtin_cpu_supports("avx2") ? 0.25 : 1);
#endif
}

}  // namespace
}  // namespace kiln::lab
