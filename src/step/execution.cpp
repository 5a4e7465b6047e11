#include "step/execution.h"

#include <algorithm>

#include "kernels/library.h"
#include "step/devices.h"
#include "step/fit.h"

namespace kiln {
namespace {

// Ranks with different cards must still sum the same types.
DType common_precision(const Device& device, Cluster& cluster) {
  const std::vector<std::string> usual = cluster.gather(std::string(name_of(device.usual_precision())));
  return std::ranges::count(usual, name_of(DType::fp16)) > 0 ? DType::fp16 : device.usual_precision();
}

}  // namespace

Execution::Execution(const ExecutionOptions& options, Cluster& ranks)
    : cluster(ranks),
      device(open_device(options.device, options.device_options, ranks)),
      precision(options.precision.value_or(common_precision(*device, ranks))),
      compile(options.compile),
      capture(options.capture) {
  device->require_precision(precision);
  if (device->kind() != "cuda") compile.side_stream = false;
}

// The fit is judged without fused engines, so whether a run can start never depends on a timing.
bool Execution::fit_and_tune(const StepOptions& step, int batch,
                             const std::function<size_t(int batch)>& bytes_for,
                             std::function<bool()> stop) const {
  if (step.ranks > 0) device->connect(kernels::Traffic::gradients);
  if (step.trace.sync_bn_ranks > 0) device->connect(kernels::Traffic::statistics);
  const size_t spare =
      require_fit(batch, bytes_for, device->free_bytes(), training_advice(compile.recompute));
  return device->tune({.spare_bytes = spare, .stop = std::move(stop)});
}

StepOptions Execution::step_options() const {
  StepOptions options{.trace = trace_options(),
                      .compile = compile,
                      .ranks = cluster.size() > 1 ? cluster.size() : 0,
                      .rank = cluster.rank()};
  if (precision == DType::fp16) options.update.loss_scale = kernels::kDynamicLossScale;
  return options;
}

std::string Execution::description() const {
  return fmt::format("{}; {}; {} rank{}", device->description(), name_of(precision), cluster.size(),
                     cluster.size() == 1 ? "" : "s");
}

}  // namespace kiln
