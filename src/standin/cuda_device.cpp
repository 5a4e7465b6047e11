// The CUDA runtime: finding, choosing and describing devices.
#include <cstdio>

#include "standin/runtime.h"

using namespace kiln::standin;

namespace {

void require_ordinal(const Runtime& runtime, int device) {
  if (device < 0 || device >= runtime.settings.machine.devices) {
    decline(cudaErrorInvalidDevice, fmt::format("there is no device {}", device));
  }
}

/// An H100, but for what the machine's settings say.
cudaDeviceProp properties(const Runtime& runtime, int device) {
  require_ordinal(runtime, device);
  const Machine& machine = runtime.settings.machine;
  cudaDeviceProp result{
      .name = "Stand-in GPU", .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {0x7fffffff, 65535, 65535}};
  result.uuid.bytes[0] = static_cast<char>(device + 1);
  result.pciBusID = device + 1;
  result.major = machine.compute_capability / 10;
  result.minor = machine.compute_capability % 10;
  result.multiProcessorCount = machine.multiprocessors;
  result.totalGlobalMem = machine.memory_bytes;
  result.memoryBusWidth = 5120;
  result.l2CacheSize = 64 << 10;  // Far less than a card's, or benchmarks would take minutes to flush it.
  result.sharedMemPerBlock = 48 << 10;
  result.sharedMemPerMultiprocessor = 228 << 10;
  result.regsPerBlock = result.regsPerMultiprocessor = 65536;
  result.warpSize = 32;
  result.maxThreadsPerBlock = 1024;
  result.maxThreadsPerMultiProcessor = 2048;
  result.maxBlocksPerMultiProcessor = 32;
  result.unifiedAddressing = result.concurrentKernels = result.streamPrioritiesSupported = 1;
  return result;
}

int attribute_value(const cudaDeviceProp& device, cudaDeviceAttr attribute) {
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrComputeCapabilityMajor, device.major},
      {cudaDevAttrComputeCapabilityMinor, device.minor},
      {cudaDevAttrMultiProcessorCount, device.multiProcessorCount},
      {cudaDevAttrWarpSize, device.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, device.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, device.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, device.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxSharedMemoryPerBlock, static_cast<int>(device.sharedMemPerBlock)},
      {cudaDevAttrL2CacheSize, device.l2CacheSize},
      {cudaDevAttrGlobalMemoryBusWidth, device.memoryBusWidth},
      {cudaDevAttrPciBusId, device.pciBusID},
      {cudaDevAttrClockRate, 1'980'000},
      {cudaDevAttrMemoryClockRate, 2'619'000}};
  expect(values.contains(attribute), cudaErrorInvalidValue, "attribute {} is not modelled",
         static_cast<int>(attribute));
  return values.at(attribute);
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* version) {
  return serve(__func__, cudaErrorUnknown,
               [&](Runtime& runtime) { *version = runtime.settings.machine.driver_version; });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return cuda_call(__func__, [&](Runtime& runtime) { *count = runtime.settings.machine.devices; });
}

cudaError_t cudaSetDevice(int device) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    require_ordinal(runtime, device);
    current_device = device;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return cuda_call(__func__, [&](Runtime&) { *device = current_device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int device) {
  return cuda_call(__func__, [&](Runtime& runtime) { *result = properties(runtime, device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return cuda_call(
      __func__, [&](Runtime& runtime) { *value = attribute_value(properties(runtime, device), attribute); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int capacity, int device) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    std::snprintf(text, capacity, "0000:%02X:00.0", properties(runtime, device).pciBusID);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return cuda_call(__func__, [&](Runtime& runtime) {
    runtime.streams.forbid_in_any_capture();
    runtime.synchronize(runtime.scheduler.unfinished());
  });
}
