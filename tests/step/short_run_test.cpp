// The comparison of two trainings must be able to fail.
#include "harness/short_run.h"

#include <algorithm>

#include "step/devices.h"
#include "support/support.h"

namespace kiln::harness {
namespace {

// Under SGD, a factor on a tensor's rate is one on its gradient.
TrainingPrograms with_factor(TrainingPrograms programs, const Parameter& parameter, float factor) {
  const auto chunks = std::span(programs.kept.chunk_settings)
                          .subspan(parameter.offset / kernels::kChunkSize,
                                   kernels::ceil_div(parameter.count(), kernels::kChunkSize));
  for (kernels::TensorSettings& settings : chunks) settings.rate *= factor;
  return programs;
}

TEST(ShortRun, AFaultInAnyOneTensorIsOverTheAllowedDrift) {
  Cluster alone;
  const std::unique_ptr<Device> device = open_device("cpu", {.threads = 1}, alone);
  for (const DType precision : kPrecisions) {
    const ShortRun run(*device, precision);
    const TrainingPrograms programs = run.compile();
    const ShortRun::Result expected = run.run(*device, programs);
    for (const Parameter& parameter : programs.layout.parameters()) {
      for (const float factor : {0.0F, 1.5F}) {
        const ShortRun::Result faulty = run.run(*device, with_factor(programs, parameter, factor));
        EXPECT_GT(run_difference(faulty, expected), allowed_drift(precision))
            << parameter.name << " x " << factor << " in " << name_of(precision);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::harness
