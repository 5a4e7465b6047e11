#include "cuda/cards.h"

#include <set>

#include "base/check.h"
#include "cuda/device.h"
#include "cuda/engines.h"

namespace kiln::cuda {
namespace {

// The JSON form of a cuDNN device description. cuDNN refuses one that lacks a key.
std::string describe(const Card& card) {
  return fmt::format(
      R"({{"deviceName": "{}", "deviceVer": {}, "multiProcessorCount": {}, "smClockRateKHz": {}, "memClockRateKHz": {},
      "totalGlobalMem": {}, "l2CacheSize": {}, "maxSharedMemoryPerBlockOptin": {}, "driverVer": {},
      "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "warpSize": 32,
      "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "maxThreadsPerBlock": 1024,
      "maxThreadsPerSM": 2048, "maxCtasPerSM": 32, "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
      "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0}})",
      card.name, card.architecture, card.multiprocessors, card.clock_khz, card.memory_clock_khz,
      card.memory_bytes, card.l2_bytes, card.shared_bytes_per_block, CUDART_VERSION);
}

}  // namespace

ConvolutionPlans plan_convolutions(const Program& program, const Card& card) {
  const EngineRequest request{.device = Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                                            .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, describe(card))
                                            .finalize("read a device description"),
                              .workspace_bytes = workspace_bytes(card.memory_bytes),
                              .limit = 1};
  std::set<std::pair<kernels::ConvPass, kernels::ConvShape>> seen;
  size_t workspace = 0;
  for (const Step& step : program.steps) {
    const auto* call = step.call.as<kernels::Convolution>();
    if (call == nullptr || !seen.emplace(call->pass, call->shape).second) continue;
    try {
      const Descriptor plan = plan_convolution(call->pass, call->shape, request).front();
      workspace = std::max<size_t>(workspace, plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
    } catch (const Error& error) {
      fail("{} {} on {}: {}", step.layer, step.call.name(), card.name, error.what());
    }
  }
  return {seen.size(), workspace};
}

}  // namespace kiln::cuda
