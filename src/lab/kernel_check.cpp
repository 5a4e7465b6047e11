#include "kiln/kernel_check.h"

#include "lab/case.h"
#include "lab/op_run.h"
#include "step/devices.h"

namespace kiln {

KernelCheck check_kernel(const std::function<Tensor(const std::vector<Tensor>&)>& op,
                         const std::vector<Shape>& shapes, const KernelCheckOptions& options) {
  require(!shapes.empty() && !options.precisions.empty() && options.low < options.high,
          "check_kernel needs the shape of an input, a precision, and low < high");
  require(lab::reference_kind() == "cpu", "check_kernel needs the CPU back end, which runs the formula");
  Cluster alone;
  const DeviceOptions exact{.tf32 = false, .deterministic = true};
  const std::unique_ptr<Device> device = open_device("auto", exact, alone);
  if (device->kind() != "cuda")
    return {false, false,
            "no CUDA code ran, as there is no GPU; to use the emulator, build with kiln_emulated_sources()"};
  const std::unique_ptr<Device> host = open_device("cpu", exact, alone);
  std::string errors;
  for (const DType precision : options.precisions) {
    device->require_precision(precision);
    const lab::RandomInputs inputs{shapes, precision, options.low, options.high};
    const lab::OpRun expected(*host, DType::fp32, op, inputs);
    const auto failed = [&](const std::string& fault) {
      return KernelCheck{false, true,
                         fmt::format("in {} {}, {}", name_of(precision), where_it_ran(*device), fault)};
    };
    try {
      const lab::OpRun actual(*device, precision, op, inputs);
      if (const std::string fault = actual.fault_beside(expected); !fault.empty()) return failed(fault);
      errors += fmt::format("{}{:.1e} in {}", errors.empty() ? "" : ", ", actual.error_from(expected),
                            name_of(precision));
    } catch (const Error& error) {
      return failed(error.what());
    }
  }
  return {true, true,
          fmt::format("{}, the CUDA code matches its formula to {}", where_it_ran(*device), errors)};
}

}  // namespace kiln
