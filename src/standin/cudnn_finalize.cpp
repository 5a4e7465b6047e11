#include "standin/cudnn_finalize.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "standin/cudnn_plan_text.h"

// cuDNN 9 still takes the handle attributes that it has deprecated.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace kiln::standin {
namespace {

constexpr cudnnStatus_t kBadParam = CUDNN_STATUS_BAD_PARAM;

// The meanings of the descriptors that lead up to a plan.

struct Filtering {
  Window window;
  cudnnDataType_t compute_type;
};

struct OperationGraph {
  Operation operation;
};

struct DeviceDescription {
  int compute_capability;
};

struct EngineChoice {
  ExecutionPlan plan;
};

struct EngineConfig {
  ExecutionPlan plan;
};

template <size_t kCount>
std::array<int64_t, kCount> integers(const Descriptor& descriptor, Attribute name, int64_t least) {
  const auto values = descriptor.all<int64_t>(name);
  expect(values.size() == kCount, kBadParam,
         "attribute {} needs {} elements: only 2-D convolutions are modelled", int{name}, kCount);
  expect(std::ranges::min(values) >= least, kBadParam, "attribute {} has an element below {}", int{name},
         least);
  std::array<int64_t, kCount> result{};
  std::ranges::copy(values, result.begin());
  return result;
}

Number number_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_FLOAT) return Number::fp32;
  if (type == CUDNN_DATA_HALF) return Number::fp16;
  if (type == CUDNN_DATA_BFLOAT16) return Number::bf16;
  decline(CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE, fmt::format("data type {} is not modelled", int{type}));
}

Tensor tensor(Runtime& runtime, const Descriptor& descriptor) {
  const auto [n, c, h, w] = integers<4>(descriptor, CUDNN_ATTR_TENSOR_DIMENSIONS, 1);
  auto [n_stride, c_stride, h_stride, w_stride] = integers<4>(descriptor, CUDNN_ATTR_TENSOR_STRIDES, 1);
  if (runtime.count(&Counters::tensor_descriptors, &Faults::swap_strides)) {
    // The same bytes are covered, so that only the numbers give the fault away.
    h_stride = w_stride;
    w_stride = h * h_stride;
  }
  const Number number = number_of(descriptor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE));
  const auto alignment = descriptor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  expect(alignment > 0 && alignment % size_of(number) == 0, kBadParam,
         "an alignment of {} is not a multiple of the element size", alignment);
  return {descriptor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
          {number, {n, h, w, c}, {n_stride, h_stride, w_stride, c_stride}},
          alignment,
          descriptor.has(CUDNN_ATTR_TENSOR_IS_VIRTUAL) &&
              descriptor.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0};
}

Filtering filtering(const Descriptor& descriptor) {
  expect(descriptor.one<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) == 2, kBadParam,
         "only 2-D convolutions are modelled");
  const auto mode = descriptor.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE);
  return {{.stride = integers<2>(descriptor, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1),
           .dilation = integers<2>(descriptor, CUDNN_ATTR_CONVOLUTION_DILATIONS, 1),
           .pad_before = integers<2>(descriptor, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0),
           .pad_after = integers<2>(descriptor, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 0),
           .flipped = mode == CUDNN_CONVOLUTION},
          descriptor.one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE)};
}

void check_shapes(const Convolution& convolution) {
  const auto& [x, w, y] = convolution.tensors;
  const Window& window = convolution.window;
  expect(x.sizes[0] == y.sizes[0], kBadParam, "x holds {} images and y {}", x.sizes[0], y.sizes[0]);
  expect(w.sizes[0] == y.sizes[3], kBadParam, "{} filters cannot make {} channels", w.sizes[0], y.sizes[3]);
  expect(x.sizes[3] % w.sizes[3] == 0 && w.sizes[0] % convolution.groups() == 0, kBadParam,
         "{} channels and {} filters of {} channels do not form groups", x.sizes[3], w.sizes[0], w.sizes[3]);
  for (const int axis : {0, 1}) {
    const int64_t padded = x.sizes[axis + 1] + window.pad_before[axis] + window.pad_after[axis];
    const int64_t reach = (w.sizes[axis + 1] - 1) * window.dilation[axis] + 1;
    const int64_t expected = padded < reach ? 0 : (padded - reach) / window.stride[axis] + 1;
    expect(y.sizes[axis + 1] == expected, kBadParam, "the {} of y is {}, and should be {}",
           axis == 0 ? "height" : "width", y.sizes[axis + 1], expected);
  }
}

float scalar(const Descriptor& descriptor, Attribute name, float otherwise) {
  if (!descriptor.has(name)) return otherwise;
  if (descriptor.tag(name) == CUDNN_TYPE_FLOAT) return descriptor.one<float>(name);
  return static_cast<float>(descriptor.one<double>(name));
}

Operation operation(const Descriptor& descriptor, Pass pass) {
  const PassAttributes& names = *pass_attributes(descriptor.type());
  const auto& [window, compute_type] = descriptor.child(names.window).meaning<Filtering>();
  Operation result{.convolution = {.pass = pass,
                                   .window = window,
                                   .alpha = scalar(descriptor, names.alpha, 1),
                                   .beta = scalar(descriptor, names.beta, 0)},
                   .compute_type = compute_type};
  for (const Role role : {kX, kW, kY}) {
    const auto& operand = descriptor.child(names.tensors[role]).meaning<Tensor>();
    result.convolution.tensors[role] = operand.layout;
    result.tensors[role] = operand;
  }
  check_shapes(result.convolution);
  return result;
}

Stage stage(Stage::Kind kind, const Descriptor& descriptor, const std::vector<Attribute>& inputs,
            const std::vector<Attribute>& outputs) {
  Stage result{kind};
  for (const Attribute name : inputs) result.inputs.push_back(descriptor.child(name).meaning<Tensor>());
  for (const Attribute name : outputs) result.outputs.push_back(descriptor.child(name).meaning<Tensor>());
  const std::array<int64_t, 4> whole = result.inputs[0].layout.sizes;
  const std::array<int64_t, 4> vector{1, 1, 1, whole[3]};
  for (const Tensor& input : result.inputs) {
    expect(input.layout.sizes == whole || input.layout.sizes == vector, kBadParam,
           "tensor {} has neither the shape of x nor a value for each channel", input.uid);
  }
  for (const Tensor& output : result.outputs) {
    expect(output.layout.sizes == (result.reduces() ? vector : whole), kBadParam,
           "the result {} has the wrong shape", output.uid);
  }
  return result;
}

Stage pointwise(const Descriptor& descriptor) {
  using Kind = Stage::Kind;
  constexpr Attribute kFirst = CUDNN_ATTR_OPERATION_POINTWISE_XDESC;
  constexpr Attribute kResult = CUDNN_ATTR_OPERATION_POINTWISE_YDESC;
  const auto mode =
      descriptor.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR).meaning<cudnnPointwiseMode_t>();
  if (mode == CUDNN_POINTWISE_RELU_FWD) return stage(Kind::relu, descriptor, {kFirst}, {kResult});
  if (mode == CUDNN_POINTWISE_RELU_BWD) {
    return stage(Kind::relu_gradient, descriptor, {kFirst, CUDNN_ATTR_OPERATION_POINTWISE_DYDESC},
                 {CUDNN_ATTR_OPERATION_POINTWISE_DXDESC});
  }
  const std::map<cudnnPointwiseMode_t, Kind> binary{{CUDNN_POINTWISE_ADD, Kind::add},
                                                    {CUDNN_POINTWISE_SUB, Kind::subtract},
                                                    {CUDNN_POINTWISE_MUL, Kind::multiply}};
  if (!binary.contains(mode)) decline(CUDNN_STATUS_NOT_SUPPORTED, "that pointwise mode is not modelled");
  return stage(binary.at(mode), descriptor, {kFirst, CUDNN_ATTR_OPERATION_POINTWISE_BDESC}, {kResult});
}

/// Stricter than cuDNN, which sorts the operations itself.
void check_order(const Operation& operation) {
  std::set<int64_t> written;
  const auto follow = [&](const Tensor& tensor, bool writes) {
    expect(writes ? written.insert(tensor.uid).second : !tensor.is_virtual || written.contains(tensor.uid),
           kBadParam, "tensor {} is written twice, or read before it is written", tensor.uid);
  };
  const auto follow_all = [&](const std::vector<Stage>& stages) {
    for (const Stage& stage : stages) {
      for (const Tensor& input : stage.inputs) follow(input, false);
      for (const Tensor& output : stage.outputs) follow(output, true);
    }
  };
  follow_all(operation.before);
  for (const Role role : {kX, kW, kY})
    follow(operation.tensors[role], role == operation.convolution.output());
  follow_all(operation.after);
}

void check_handle(const Descriptor& descriptor, Attribute name) {
  if (descriptor.has(name)) cudnn_handles.share(descriptor.one<cudnnHandle_t>(name));
}

OperationGraph operation_graph(Descriptor& descriptor) {
  check_handle(descriptor, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
  const std::vector<Descriptor>& all = descriptor.children(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const auto convolves = [](const Descriptor& one) { return pass_attributes(one.type()) != nullptr; };
  if (std::ranges::count_if(all, convolves) != 1) {
    decline(CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN, "only graphs with one convolution are modelled");
  }
  const auto convolution = std::ranges::find_if(all, convolves);
  Operation result = convolution->meaning<Operation>();
  for (auto other = all.begin(); other != all.end(); ++other) {
    if (other != convolution)
      (other < convolution ? result.before : result.after).push_back(other->meaning<Stage>());
  }
  check_order(result);
  descriptor.publish<int64_t>(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, CUDNN_TYPE_INT64,
                              {kEngines.size()});
  return {result};
}

DeviceDescription present_device(const Runtime& runtime) {
  runtime.require_device();
  return {runtime.settings.machine.compute_capability};
}

DeviceDescription device_description(const Runtime& runtime, const Descriptor& descriptor) {
  check_handle(descriptor, CUDNN_ATTR_DEVICEPROP_HANDLE);
  if (!descriptor.has(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION)) return present_device(runtime);
  const auto text = descriptor.all<char>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION);
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  expect(json.contains("deviceVer") && json.contains("warpSize"), kBadParam, "not a device description");
  return {json["deviceVer"].get<int>() / 10};
}

/// With the device that the attribute `name` describes or, without one, the device at hand.
Machine machine_of(const Runtime& runtime, const Descriptor& descriptor, Attribute name) {
  Machine machine = runtime.settings.machine;
  machine.compute_capability =
      (descriptor.has(name) ? descriptor.child(name).meaning<DeviceDescription>() : present_device(runtime))
          .compute_capability;
  return machine;
}

EngineChoice engine(Descriptor& descriptor) {
  const auto& graph = descriptor.child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).meaning<OperationGraph>();
  const auto index = descriptor.one<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  expect(index >= 0 && index < std::ssize(kEngines), kBadParam, "there is no engine {}", index);
  descriptor.publish(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, kEngines[index].notes());
  descriptor.publish(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                     std::vector(graph.operation.fused() ? 1 : 0, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
  return {{graph.operation, kEngines[index]}};
}

void publish_workspace(Descriptor& descriptor, Attribute name, const ExecutionPlan& plan) {
  descriptor.publish<int64_t>(name, CUDNN_TYPE_INT64, {plan.engine.workspace_bytes(plan.operation)});
}

EngineConfig engine_config(Descriptor& descriptor) {
  const ExecutionPlan& plan = descriptor.child(CUDNN_ATTR_ENGINECFG_ENGINE).meaning<EngineChoice>().plan;
  publish_workspace(descriptor, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, plan);
  return {plan};
}

void run_heuristics(const Runtime& runtime, Descriptor& descriptor) {
  const Descriptor& graph = descriptor.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  std::vector<Descriptor> configs;
  for (const int64_t index :
       propose_engines(graph.meaning<OperationGraph>().operation,
                       descriptor.one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE),
                       machine_of(runtime, descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP))) {
    Descriptor choice(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    choice.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph});
    choice.set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index);
    choice.seal(engine(choice));
    Descriptor& config = configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    config.set(CUDNN_ATTR_ENGINECFG_ENGINE, {choice});
    config.seal(engine_config(config));
  }
  const bool lacks_compiler = runtime.settings.faults.fused_engines == FusedFault::lacks_compiler;
  if (lacks_compiler && graph.meaning<OperationGraph>().operation.fused()) configs.clear();
  descriptor.publish(CUDNN_ATTR_ENGINEHEUR_RESULTS, std::move(configs));
}

void compile(Runtime& runtime) {
  ++runtime.counters.compilations;
  std::this_thread::sleep_for(std::chrono::milliseconds(runtime.settings.machine.compile_milliseconds));
}

ExecutionPlan execution_plan(Runtime& runtime, Descriptor& descriptor) {
  constexpr Attribute kText = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  check_handle(descriptor, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
  const bool is_restored = descriptor.has(kText);
  const ExecutionPlan plan =
      is_restored ? plan_from_text(descriptor.all<char>(kText))
                  : descriptor.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).meaning<EngineConfig>().plan;
  if (plan.operation.fused() && !is_restored) compile(runtime);
  const FusedFault fault = plan.operation.fused() ? runtime.settings.faults.fused_engines : FusedFault::none;
  const bool planted =
      fault == FusedFault::cannot_plan || (is_restored && fault == FusedFault::cannot_restore);
  if (planted || plan.engine.fails_to_plan ||
      !plan.engine.supports(plan.operation,
                            machine_of(runtime, descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP))) {
    decline(CUDNN_STATUS_NOT_SUPPORTED, "the engine does not support this graph");
  }
  publish_workspace(descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, plan);
  if (plan.operation.fused()) descriptor.publish(kText, CUDNN_TYPE_CHAR, text_of_plan(plan));
  return plan;
}

VariantPack variant_pack(const Descriptor& descriptor) {
  const auto uids = descriptor.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = descriptor.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  expect(uids.size() == pointers.size(), kBadParam, "{} uids are given {} pointers", uids.size(),
         pointers.size());
  VariantPack pack{};
  for (size_t i = 0; i < uids.size(); ++i) {
    // Stricter than cuDNN, which takes one of the two and says nothing.
    expect(pack.pointers.emplace(uids[i], pointers[i]).second, CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES,
           "uid {} is given twice", uids[i]);
  }
  if (descriptor.has(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)) {
    pack.workspace = descriptor.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  }
  return pack;
}

std::any meaning_of(Runtime& runtime, Descriptor& descriptor) {
  switch (descriptor.type()) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
      return tensor(runtime, descriptor);
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
      return filtering(descriptor);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return operation(descriptor, Pass::forward);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return operation(descriptor, Pass::data_gradient);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return operation(descriptor, Pass::weight_gradient);
    case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
      return descriptor.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return pointwise(descriptor);
    case CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR:
      return stage(Stage::Kind::statistics, descriptor, {CUDNN_ATTR_OPERATION_GENSTATS_XDESC},
                   {CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC, CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC});
    case CUDNN_BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR:
      return stage(Stage::Kind::norm_gradients, descriptor, kNormGradientInputs, kNormGradientOutputs);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      return operation_graph(descriptor);
    case CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR:
      return device_description(runtime, descriptor);
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      run_heuristics(runtime, descriptor);
      return {};
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
      return engine(descriptor);
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
      return engine_config(descriptor);
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      return execution_plan(runtime, descriptor);
    default:  // The only other type that a Descriptor can have.
      return variant_pack(descriptor);
  }
}

}  // namespace

void finalize(Runtime& runtime, Descriptor& descriptor) {
  expect(!descriptor.finalized(), kBadParam, "the descriptor has been finalized already");
  descriptor.seal(meaning_of(runtime, descriptor));
}

}  // namespace kiln::standin
