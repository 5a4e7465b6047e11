#include "cudnn_client.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

namespace kiln::standin {
namespace {

using Name = cudnnBackendAttributeName_t;
using Tag = cudnnBackendAttributeType_t;
constexpr Tag kChild = CUDNN_TYPE_BACKEND_DESCRIPTOR;

struct Setting {
  Name name;
  Tag tag;
  const void* values;
  int64_t count = 1;
};

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw Refused{status};
}

Described describe(cudnnBackendDescriptorType_t type, std::initializer_list<Setting> settings) {
  Described descriptor = create(type);
  for (const auto& [name, tag, values, count] : settings) {
    // A child is given as itself, and cuDNN wants its address.
    check(cudnnBackendSetAttribute(descriptor.get(), name, tag, count, tag == kChild ? &values : values));
  }
  check(cudnnBackendFinalize(descriptor.get()));
  return descriptor;
}

int64_t read(const Described& descriptor, Name name, Tag tag, int64_t capacity, void* values) {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(descriptor.get(), name, tag, capacity, &count, values));
  return count;
}

Described tensor(const Problem& problem, int64_t uid, const Dims& dims, cudnnDataType_t type) {
  const auto [n, c, h, w] = dims;
  const Dims strides = problem.channels_last ? Dims{h * w * c, 1, w * c, c} : Dims{c * h * w, h * w, w, 1};
  return describe(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                  {{CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, &uid},
                   {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type},
                   {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, &dims, 4},
                   {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, &strides, 4},
                   {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, &problem.alignment}});
}

Described operation_graph(const Problem& problem) {
  const int64_t spatial_dims = 2;
  const cudnnDataType_t compute_type = CUDNN_DATA_FLOAT;
  const Described window =
      describe(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
               {{CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, &spatial_dims},
                {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &compute_type},
                {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &problem.mode},
                {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, &problem.stride, 2},
                {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, &problem.dilation, 2},
                {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, &problem.pad_before, 2},
                {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, &problem.pad_after, 2}});
  const Described x = tensor(problem, 0, problem.x, problem.type);
  const Described w = tensor(problem, 1, problem.w, problem.weight_type);
  const Described y = tensor(problem, 2, problem.y, problem.type);

#define OPERATION(PASS, X, W, Y)                                                                 \
  describe(problem.pass,                                                                         \
           {{CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##X, kChild, x.get()},                    \
            {CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##W, kChild, w.get()},                    \
            {CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##Y, kChild, y.get()},                    \
            {CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_CONV_DESC, kChild, window.get()},         \
            {CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_ALPHA, CUDNN_TYPE_FLOAT, &problem.alpha}, \
            {CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_BETA, CUDNN_TYPE_FLOAT, &problem.beta}})
  const Described operation = problem.pass == kForward        ? OPERATION(FORWARD, X, W, Y)
                              : problem.pass == kDataGradient ? OPERATION(BWD_DATA, DX, W, DY)
                                                              : OPERATION(BWD_FILTER, X, DW, DY);
#undef OPERATION
  return describe(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                  {{CUDNN_ATTR_OPERATIONGRAPH_OPS, kChild, operation.get()}});
}

Described device(int compute_capability) {
  const std::string json = fmt::format(R"({{
    "deviceName": "test", "deviceVer": {}, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0,
    "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 100, "warpSize": 32,
    "smClockRateKHz": 1500000, "memClockRateKHz": 1500000, "totalGlobalMem": 40000000000,
    "l2CacheSize": 41943040, "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
    "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32, "regsPerBlock": 65536,
    "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
    "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0}})",
                                       10 * compute_capability);
  return describe(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, {{CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                         CUDNN_TYPE_CHAR, json.data(), std::ssize(json)}});
}

std::vector<Described> proposals(const Described& graph, const Described& target,
                                 cudnnBackendHeurMode_t mode) {
  const Described heuristics = describe(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                        {{CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode},
                                         {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, kChild, graph.get()},
                                         {CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, kChild, target.get()}});
  std::vector<Described> configs(read(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, kChild, 0, nullptr));
  std::vector<void*> handles;
  for (Described& config : configs) {
    config = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    handles.push_back(config.get());
  }
  configs.resize(
      read(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, kChild, std::ssize(handles), handles.data()));
  return configs;
}

Candidate candidate(const Described& config, const Described& target) {
  Candidate result{describe(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                            {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, kChild, config.get()},
                             {CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, kChild, target.get()}})};
  read(result.plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &result.workspace_bytes);

  const Described engine = create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  void* handle = engine.get();
  read(config, CUDNN_ATTR_ENGINECFG_ENGINE, kChild, 1, &handle);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(read(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes),
                    notes.data()));
  result.tensor_cores = std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
  result.nondeterministic = std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) > 0;
  return result;
}

}  // namespace

Described create(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  check(cudnnBackendCreateDescriptor(type, &descriptor));
  return {descriptor, cudnnBackendDestroyDescriptor};
}

std::vector<Candidate> candidates(const Problem& problem) {
  const Described target = device(problem.compute_capability);
  const Described graph = operation_graph(problem);
  std::vector<Candidate> result;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Described& config : proposals(graph, target, mode)) {
      try {
        result.push_back(candidate(config, target));
      } catch (const Refused& refused) {
        if (CUDNN_STATUS_CATEGORY(refused.status) != CUDNN_STATUS_NOT_SUPPORTED) throw;
      }
    }
  }
  return result;
}

cudnnStatus_t execute(cudnnHandle_t handle, const Candidate& candidate, std::array<void*, 3> data,
                      void* workspace) {
  const std::array<int64_t, 3> uids = {0, 1, 2};
  const Described pack = describe(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                                  {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, &uids, 3},
                                   {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, &data, 3},
                                   {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace}});
  return cudnnBackendExecute(handle, candidate.plan.get(), pack.get());
}

}  // namespace kiln::standin
