#include "engine/execution.h"

#include "engine/devices.h"
#include "engine/fit.h"

namespace kiln {

Execution::Execution(const ExecutionOptions& options, Cluster& ranks)
    : cluster(ranks),
      device(open_device(options.device, options.device_options, ranks)),
      precision(options.precision.value_or(device->kind() == "cuda" ? DType::bf16 : DType::fp32)),
      compile(options.compile),
      capture(options.capture) {
  device->require_precision(precision);
  if (device->kind() != "cuda") compile.side_stream = false;
}

// The fit is judged without fused engines, so whether a run can start never depends on a timing.
void Execution::fit_and_tune(int batch, const std::function<size_t(int batch)>& bytes_for) const {
  require_fit(batch, bytes_for, device->free_bytes(), training_advice(compile.recompute));
  device->tune();
}

StepOptions Execution::step_options() const {
  StepOptions options{
      .trace = trace_options(), .compile = compile, .ranks = cluster.size() > 1 ? cluster.size() : 0};
  if (precision == DType::fp16) options.update.loss_scale = kernels::kDynamicLossScale;
  return options;
}

std::string Execution::description() const {
  return fmt::format("{}; {}; {} rank{}", device->description(), name_of(precision), cluster.size(),
                     cluster.size() == 1 ? "" : "s");
}

}  // namespace kiln
