// The entry points of cuDNN.
#include <cudnn.h>

#include <algorithm>
#include <cstdio>
#include <span>

#include "standin/cudnn_finalize.h"

using namespace kiln::standin;

namespace {

constexpr std::array kRoleNames = {"x", "w", "y"};
constexpr int64_t kWorkspaceAlignment = 16;

auto& descriptors = *new Handles<cudnnBackendDescriptor_t, Descriptor, CUDNN_STATUS_BAD_PARAM>("descriptor");

cudnnStatus_t cudnn_call(const char* function, const auto& body) {
  return serve(function, CUDNN_STATUS_EXECUTION_FAILED_CUDART, body);
}

/// Copies `results` over the descriptors that the caller has created for them.
int64_t hand_over(const std::vector<Descriptor>& results, std::span<const cudnnBackendDescriptor_t> targets) {
  if (targets.empty()) return std::ssize(results);
  const size_t count = std::min(results.size(), targets.size());
  for (size_t i = 0; i < count; ++i) {
    expect(descriptors[targets[i]].type() == results[i].type(), CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE,
           "a descriptor for the results is of the wrong type");
    descriptors[targets[i]] = results[i];
  }
  return static_cast<int64_t>(count);
}

void check_alignment(const Operand& operand, int64_t alignment) {
  expect(reinterpret_cast<uintptr_t>(operand.data) % alignment == 0,
         CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, "{} is not aligned to {} bytes", operand.name, alignment);
}

void check_apart(const Operand& written, const std::vector<Operand>& operands) {
  for (const Operand& other : operands) {
    expect(&other == &written || !other.overlaps(written), CUDNN_STATUS_BAD_PARAM, "{} overlaps {}",
           written.name, other.name);
  }
}

Arithmetic count_execution(Runtime& runtime, const ExecutionPlan& plan) {
  Arithmetic arithmetic;
  const Convolution& convolution = plan.operation.convolution;
  arithmetic.tf32 = plan.engine.tensor_cores && convolution.tensors[kW].number == Number::fp32;
  if (plan.engine.nondeterministic) arithmetic.shuffle_seed = runtime.scheduler.draw();
  if (convolution.pass == Pass::forward) {
    arithmetic.plant_infinity = runtime.count(&Counters::forward_convolutions, &Faults::infinite_forward);
  } else if (convolution.pass == Pass::weight_gradient) {
    arithmetic.plant_infinity = runtime.count(&Counters::weight_gradients, &Faults::infinite_weight_gradient);
  } else {
    ++runtime.counters.data_gradients;
  }
  return arithmetic;
}

struct Use {
  Tensor tensor;
  const char* name;
  bool written;
};

/// Every tensor of the graph, by uid.
std::map<int64_t, Use> uses_of(const Operation& operation) {
  std::map<int64_t, Use> uses;
  const auto note = [&](const Tensor& tensor, const char* name, bool written) {
    uses.try_emplace(tensor.uid, Use{tensor, name, false}).first->second.written |= written;
  };
  for (const Role role : {kX, kW, kY})
    note(operation.tensors[role], kRoleNames[role], role == operation.convolution.output());
  for (const std::vector<Stage>* stages : {&operation.before, &operation.after}) {
    for (const Stage& stage : *stages) {
      for (const Tensor& input : stage.inputs) note(input, "a fused input", false);
      for (const Tensor& output : stage.outputs) note(output, "a fused output", true);
    }
  }
  return uses;
}

void spoil(const Use& use, void* data, FusedFault fault) {
  const Layout& layout = use.tensor.layout;
  const bool is_vector = layout.count() == layout.sizes[3];
  if (!use.written || fault != (is_vector ? FusedFault::wrong_sums : FusedFault::one_wrong_value)) return;
  std::vector<float> values = gather(layout, data);
  values.back() += std::max(std::ranges::max(values), -std::ranges::min(values)) / 2;
  scatter(values, 1, 0, layout, data);
}

void execute(Runtime& runtime, const ExecutionPlan& plan, Addresses addresses) {
  const Operation& operation = plan.operation;
  const std::map<int64_t, Use> uses = uses_of(operation);
  std::vector<std::vector<std::byte>> virtual_memory;
  for (const auto& [uid, use] : uses) {
    if (use.tensor.is_virtual)
      addresses[uid] = virtual_memory.emplace_back(use.tensor.layout.span_bytes()).data();
  }
  for (const Stage& stage : operation.before) stage.run(addresses);
  const auto address = [&](Role role) { return addresses.at(operation.tensors[role].uid); };
  convolve(operation.convolution, {address(kX), address(kW), address(kY)}, count_execution(runtime, plan));
  for (const Stage& stage : operation.after) stage.run(addresses);
  if (!operation.fused()) return;
  ++runtime.counters.fused_convolutions;
  for (const auto& [uid, use] : uses) spoil(use, addresses.at(uid), runtime.settings.faults.fused_engines);
}

void load_kernels(Runtime& runtime) {
  const Machine& machine = runtime.settings.machine;
  if (runtime.cudnn_is_loaded || machine.library_bytes == 0) return;
  if (static_cast<int64_t>(runtime.memory.bytes_in_use(current_device)) + machine.library_bytes >
      machine.memory_bytes)
    decline(CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, "there is no room for its kernels");
  runtime.memory.allocate(machine.library_bytes, current_device);
  runtime.cudnn_is_loaded = true;
}

Work convolution_work(Runtime& runtime, const ExecutionPlan& plan, const VariantPack& pack) {
  const Operation& operation = plan.operation;
  const FusedFault fault = operation.fused() ? runtime.settings.faults.fused_engines : FusedFault::none;
  if (fault == FusedFault::cannot_run)
    decline(CUDNN_STATUS_NOT_SUPPORTED, "the engine's kernel did not load");
  Work work{.name = "a convolution",
            .microseconds = plan.engine.microseconds(operation) * (fault == FusedFault::slow ? 2 : 1)};
  std::vector<size_t> written;
  for (const auto& [uid, use] : uses_of(operation)) {
    if (use.tensor.is_virtual) continue;
    expect(pack.pointers.contains(uid), CUDNN_STATUS_BAD_PARAM, "the variant pack lacks uid {}", uid);
    if (use.written) written.push_back(work.operands.size());
    work.operands.push_back({use.name, pack.pointers.at(uid), use.tensor.layout.span_bytes()});
    check_alignment(work.operands.back(), use.tensor.alignment);
  }
  const size_t workspace_bytes = plan.engine.workspace_bytes(operation);
  if (workspace_bytes > 0) {
    work.operands.push_back({"the workspace", pack.workspace, workspace_bytes});
    check_alignment(work.operands.back(), kWorkspaceAlignment);
    check_apart(work.operands.back(), work.operands);
  }
  for (const size_t index : written) check_apart(work.operands[index], work.operands);

  work.run = [&runtime, plan, pack, workspace_bytes, fault] {
    expect(fault != FusedFault::faults_device, cudaErrorIllegalAddress,
           "a fused engine overran its operands");
    std::fill_n(static_cast<char*>(pack.workspace), workspace_bytes, static_cast<char>(kPoison));
    execute(runtime, plan, pack.pointers);
  };
  return work;
}

}  // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
#define NAMED(status) \
  { status, #status }
  static const std::map<cudnnStatus_t, const char*> kNames = {
      NAMED(CUDNN_STATUS_SUCCESS),
      NAMED(CUDNN_STATUS_NOT_INITIALIZED),
      NAMED(CUDNN_STATUS_BAD_PARAM),
      NAMED(CUDNN_STATUS_BAD_PARAM_NULL_POINTER),
      NAMED(CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER),
      NAMED(CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED),
      NAMED(CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH),
      NAMED(CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES),
      NAMED(CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE),
      NAMED(CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE),
      NAMED(CUDNN_STATUS_NOT_SUPPORTED),
      NAMED(CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN),
      NAMED(CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE),
      NAMED(CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED),
      NAMED(CUDNN_STATUS_EXECUTION_FAILED_CUDART)};
#undef NAMED
  return kNames.contains(status) ? kNames.at(status) : "CUDNN_UNKNOWN_STATUS";
}

void cudnnGetLastErrorString(char* message, size_t capacity) {
  std::snprintf(message, capacity, "%s", std::exchange(last_refusal, {}).c_str());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return serve(__func__, CUDNN_STATUS_NOT_INITIALIZED, [&](Runtime& runtime) {
    runtime.require_device();
    runtime.streams.forbid_in_capture();
    *handle = cudnn_handles.add({.device = current_device});
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return cudnn_call(__func__, [&](Runtime& runtime) {
    cudnn_handles.remove(handle);
    runtime.synchronize(runtime.scheduler.unfinished());
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return serve(__func__, CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH, [&](Runtime& runtime) {
    runtime.require_stream_on(cudnn_handles[handle].device, stream);
    cudnn_handles[handle].stream = stream;
  });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return cudnn_call(__func__, [&](Runtime&) { *descriptor = descriptors.add(Descriptor(type)); });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return cudnn_call(__func__, [&](Runtime&) { descriptors.remove(descriptor); });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return cudnn_call(__func__, [&](Runtime& runtime) { finalize(runtime, descriptors[descriptor]); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Attribute name,
                                       cudnnBackendAttributeType_t tag, int64_t count, const void* values) {
  return cudnn_call(__func__, [&](Runtime&) {
    expect(values != nullptr && count > 0, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "no elements are given");
    if (tag != CUDNN_TYPE_BACKEND_DESCRIPTOR) return descriptors[descriptor].set(name, tag, count, values);
    std::vector<Descriptor> children;
    for (void* child : std::span(static_cast<const cudnnBackendDescriptor_t*>(values), count)) {
      children.push_back(descriptors[child]);
    }
    descriptors[descriptor].set(name, std::move(children));
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Attribute name,
                                       cudnnBackendAttributeType_t tag, int64_t capacity, int64_t* count,
                                       void* values) {
  return cudnn_call(__func__, [&](Runtime&) {
    const Descriptor& descriptor = descriptors[handle];
    expect(descriptor.finalized(), CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED, "the descriptor is not finalized");
    const size_t room = values == nullptr ? 0 : capacity;
    const int64_t found =
        tag == CUDNN_TYPE_BACKEND_DESCRIPTOR
            ? hand_over(descriptor.children(name), {static_cast<cudnnBackendDescriptor_t*>(values), room})
            : descriptor.get(name, tag, room, values);
    if (count != nullptr) *count = found;
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return cudnn_call(__func__, [&](Runtime& runtime) {
    runtime.require_device();
    cudaStream_t stream = cudnn_handles[handle].stream;
    runtime.require_stream_on(cudnn_handles[handle].device, stream);
    runtime.require_stream_on(current_device, stream);
    load_kernels(runtime);
    const auto& meaning = descriptors[plan].meaning<ExecutionPlan>();
    Work work = convolution_work(runtime, meaning, descriptors[pack].meaning<VariantPack>());
    if (!runtime.streams[stream].capturing()) work.microseconds += meaning.engine.launch_microseconds;
    runtime.streams.enqueue(stream, std::move(work));
  });
}
