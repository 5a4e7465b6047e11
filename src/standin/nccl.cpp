// The entry points of NCCL.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <nccl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "standin/communicator.h"

using namespace kiln::standin;

namespace {

struct Endpoint {
  std::shared_ptr<Communicator> communicator;
  /// The type and the factor's bytes of each pre-multiplied sum.
  std::map<int, std::pair<ncclDataType_t, std::string>> scaled_sums = {};
};

/// As NCCL does on its first use, with /etc/nccl.conf too.
void read_configuration() {
  const char* path = std::getenv("NCCL_CONF_FILE");
  std::ifstream file(path != nullptr ? path : "");
  for (std::string name, value; std::getline(file, name, '=') && std::getline(file, value);)
    ::setenv(name.c_str(), value.c_str(), /*overwrite=*/0);
}

auto& endpoints = *new Handles<ncclComm_t, Endpoint, ncclInvalidArgument>("communicator");

ncclResult_t nccl_call(const char* function, const auto& body) {
  return serve(function, ncclUnhandledCudaError, body);
}

/// Sums in rank order, so that all ranks get the same bits, and rounds at each hop, as a ring does.
template <class T, class Wide = T>
void sum(std::vector<std::string> inputs, const std::string& factor, void* output) {
  for (std::string& input : inputs) {
    for (size_t i = 0; i < input.size() / sizeof(T) && !factor.empty(); ++i) {
      T& term = reinterpret_cast<T*>(input.data())[i];
      term = static_cast<T>(static_cast<Wide>(term) *
                            static_cast<Wide>(*reinterpret_cast<const T*>(factor.data())));
    }
  }
  inputs[0].copy(static_cast<char*>(output), inputs[0].size());
  T* total = static_cast<T*>(output);
  for (size_t rank = 1; rank < inputs.size(); ++rank) {
    const auto* term = reinterpret_cast<const T*>(inputs[rank].data());
    for (size_t i = 0; i < inputs[0].size() / sizeof(T); ++i) {
      total[i] = static_cast<T>(static_cast<Wide>(total[i]) + static_cast<Wide>(term[i]));
    }
  }
}

struct Element {
  const char* name;
  size_t bytes;
  void (*sum)(std::vector<std::string> inputs, const std::string& factor, void* output);
};

Element element_of(ncclDataType_t type) {
  // Signed integers are summed as unsigned ones, which wrap to the same bits.
  static const std::map<ncclDataType_t, Element> kElements = {
      {ncclInt8, {"int8", 1, sum<uint8_t>}},
      {ncclUint8, {"uint8", 1, sum<uint8_t>}},
      {ncclInt32, {"int32", 4, sum<uint32_t>}},
      {ncclUint32, {"uint32", 4, sum<uint32_t>}},
      {ncclInt64, {"int64", 8, sum<uint64_t>}},
      {ncclUint64, {"uint64", 8, sum<uint64_t>}},
      {ncclFloat16, {"float16", 2, sum<__half, float>}},
      {ncclBfloat16, {"bfloat16", 2, sum<__nv_bfloat16, float>}},
      {ncclFloat32, {"float32", 4, sum<float>}},
      {ncclFloat64, {"float64", 8, sum<double>}}};
  expect(kElements.contains(type), ncclInvalidArgument, "data type {} is not modelled", int{type});
  return kElements.at(type);
}

void enqueue(Runtime& runtime, ncclComm_t comm, const Collective& collective, const Element& element,
             cudaStream_t stream) {
  runtime.require_device();
  const auto& [signature, input, output, combine] = collective;
  expect(input.data == output.data || !input.overlaps(output), ncclInvalidArgument,
         "the buffers overlap, and are not the same");
  for (const void* data : {input.data, output.data}) {
    expect(reinterpret_cast<uintptr_t>(data) % element.bytes == 0, ncclInvalidArgument,
           "a buffer is misaligned");
  }
  if (output.bytes > 0) endpoints[comm].communicator->enqueue(runtime, collective, stream);
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  static const std::map<ncclResult_t, const char*> kTexts = {
      {ncclSuccess, "no error"},
      {ncclUnhandledCudaError, "unhandled cuda error"},
      {ncclSystemError, "unhandled system error"},
      {ncclInvalidArgument, "invalid argument"},
      {ncclInvalidUsage, "invalid usage"},
      {ncclRemoteError, "remote process exited or there was a network error"},
      {ncclInProgress, "NCCL operation in progress"}};
  return kTexts.contains(result) ? kTexts.at(result) : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_refusal.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call(__func__, [&](Runtime&) {
    read_configuration();
    *id = {};
    fmt::format("communicator {} of process {}", ++last_handle, ::getpid()).copy(id->internal, sizeof *id);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  *comm = nullptr;
  return nccl_call(__func__, [&](Runtime& runtime) {
    runtime.require_device();
    runtime.streams.forbid_in_capture();
    expect(rank >= 0 && rank < ranks, ncclInvalidArgument, "there is no rank {} among {}", rank, ranks);
    read_configuration();
    *comm = endpoints.add({std::make_shared<Communicator>(runtime, ranks, id, rank)});
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const ncclResult_t checked = nccl_call(__func__, [&](Runtime&) {
    const ncclConfig_t initialized = NCCL_CONFIG_INITIALIZER;
    expect(config == nullptr || config->magic == initialized.magic, ncclInvalidArgument,
           "the configuration did not start as NCCL_CONFIG_INITIALIZER");
  });
  if (checked != ncclSuccess) return checked;
  const ncclResult_t result = ncclCommInitRank(comm, ranks, id, rank);
  // The work is done, but a nonblocking caller has to be ready for this answer.
  return result == ncclSuccess && config != nullptr && config->blocking == 0 ? ncclInProgress : result;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return nccl_call(__func__, [&](Runtime& runtime) {
    const auto& scaled = endpoints[comm].scaled_sums;
    expect(op == ncclSum || (scaled.contains(op) && scaled.at(op).first == type), ncclInvalidArgument,
           "only sums are modelled, and a pre-multiplied one is for the type that it was made with");
    const std::string factor = op == ncclSum ? "" : scaled.at(op).second;
    if (op == ncclSum && input == output && endpoints[comm].communicator->ranks() == 1) return;  // As NCCL.
    const Element element = element_of(type);
    const size_t bytes = count * element.bytes;
    const Collective collective{.signature = fmt::format("an all-reduce of {} {}", count, element.name),
                                .input = {"the send buffer", input, bytes},
                                .output = {"the receive buffer", output, bytes},
                                .combine = [=](const auto& inputs) { element.sum(inputs, factor, output); }};
    enqueue(runtime, comm, collective, element, stream);
  });
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return nccl_call(__func__, [&](Runtime&) {
    expect(residence == ncclScalarHostImmediate, ncclInvalidArgument, "only a host's scalar is modelled");
    auto& scaled = endpoints[comm].scaled_sums;
    *op = static_cast<ncclRedOp_t>(scaled.empty() ? ncclNumOps : scaled.rbegin()->first + 1);
    scaled[*op] = {type, std::string(static_cast<const char*>(scalar), element_of(type).bytes)};
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return nccl_call(__func__, [&](Runtime&) {
    expect(endpoints[comm].scaled_sums.erase(op) == 1, ncclInvalidArgument, "there is no such operator");
  });
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return nccl_call(__func__, [&](Runtime& runtime) {
    const Communicator& communicator = *endpoints[comm].communicator;
    expect(root >= 0 && root < communicator.ranks(), ncclInvalidArgument, "there is no rank {}", root);
    const Element element = element_of(type);
    const size_t bytes = count * element.bytes;
    const Collective collective{
        .signature = fmt::format("a broadcast of {} {} from rank {}", count, element.name, root),
        .input = {"the send buffer", input, communicator.rank() == root ? bytes : 0},
        .output = {"the receive buffer", output, bytes},
        .combine = [=](const auto& inputs) { std::memcpy(output, inputs[root].data(), bytes); }};
    enqueue(runtime, comm, collective, element, stream);
  });
}

// Each call takes effect at once, in a group too.
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return nccl_call(__func__, [&](Runtime&) { *error = endpoints[comm].communicator->async_error(); });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return nccl_call(__func__, [&](Runtime& runtime) {
    endpoints.share(comm);
    runtime.synchronize(runtime.scheduler.unfinished());
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return nccl_call(__func__, [&](Runtime&) {
    endpoints[comm].communicator->leave();
    endpoints.remove(comm);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  const ncclResult_t finalized = ncclCommFinalize(comm);
  const ncclResult_t released = ncclCommAbort(comm);
  return finalized != ncclSuccess ? finalized : released;
}
