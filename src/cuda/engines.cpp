#include "cuda/engines.h"

#include <algorithm>

#include "base/check.h"

namespace kiln::cuda {
namespace {

using kernels::ConvPass;
using kernels::ConvShape;

cudnnDataType_t cudnn_type(DType dtype) {
  return dtype == DType::bf16   ? CUDNN_DATA_BFLOAT16
         : dtype == DType::fp16 ? CUDNN_DATA_HALF
                                : CUDNN_DATA_FLOAT;
}

// cuDNN always lists extents as N, C, H, W; only the strides say that the tensor is NHWC.
Descriptor nhwc_tensor(int64_t id, DType dtype, int64_t n, int64_t h, int64_t w, int64_t c) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, cudnn_type(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, std::vector{n, c, h, w})
      .set(CUDNN_ATTR_TENSOR_STRIDES, std::vector<int64_t>{h * w * c, 1, w * c, c})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16})
      .finalize("describe a tensor");
}

struct PassAttributes {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Attribute x, filter, y, convolution, alpha, beta;
};

// Indexed by ConvPass.
constexpr PassAttributes kPasses[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};

Descriptor operation_graph(ConvPass pass, const ConvShape& s, cudnnHandle_t handle) {
  const Descriptor convolution =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, std::vector{s.padding, s.padding})
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, std::vector{s.padding, s.padding})
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, std::vector{s.stride, s.stride})
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, std::vector<int64_t>{1, 1})
          .finalize("describe a convolution");
  const PassAttributes& names = kPasses[static_cast<int>(pass)];
  const std::vector<int64_t>& ids = kConvOperandIds;
  const Descriptor operation =
      Descriptor(names.operation)
          .set(names.x, nhwc_tensor(ids[0], s.dtype, s.batch, s.height, s.width, s.in_channels))
          .set(names.filter,
               nhwc_tensor(ids[1], s.dtype, s.out_channels, s.filter_height, s.filter_width, s.in_channels))
          .set(names.y, nhwc_tensor(ids[2], s.dtype, s.batch, s.out_height(), s.out_width(), s.out_channels))
          .set(names.convolution, convolution)
          .set(names.alpha, 1.0F)
          .set(names.beta, 0.0F)
          .finalize("accept a convolution");
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  if (handle != nullptr) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle);
  return graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation).finalize("build an operation graph");
}

std::vector<Descriptor> ranked_configs(const Descriptor& graph, cudnnBackendHeurMode_t mode,
                                       const EngineRequest& request) {
  constexpr int64_t kMaxConfigs = 64;
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, mode).set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  if (request.device) heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *request.device);
  if (!heuristics.try_finalize()) return {};
  return heuristics.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMaxConfigs);
}

bool has_allowed_numerics(const Descriptor& config, DType dtype, const EngineRequest& request) {
  const Descriptor engine =
      config.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  return std::ranges::none_of(engine.notes(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE),
                              [&](cudnnBackendNumericalNote_t note) {
                                // With fp32 data, tensor cores mean TF32.
                                if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
                                  return dtype == DType::fp32 && !request.tf32;
                                if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
                                  return request.deterministic;
                                // Such an engine may round fp32 or bf16 to fp16, and overflow where the run's
                                // precision would not.
                                return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
                              });
}

}  // namespace

std::vector<Descriptor> plan_convolution(ConvPass pass, const ConvShape& shape,
                                         const EngineRequest& request) {
  const Descriptor graph = operation_graph(pass, shape, request.handle);
  std::vector<Descriptor> plans;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& config : ranked_configs(graph, mode, request)) {
      if (!has_allowed_numerics(config, shape.dtype, request)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
      if (request.device) {
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *request.device);
      } else {
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, request.handle);
      }
      if (!plan.try_finalize()) continue;
      if (static_cast<size_t>(plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)) >
          request.workspace_bytes)
        continue;
      plans.push_back(plan);
      if (plans.size() == request.limit) return plans;
    }
  }
  require(!plans.empty(),
          "cuDNN has no engine for a {} {}x{} convolution of [{}, {}, {}, {}] to {} channels at stride {}",
          name_of(shape.dtype), shape.filter_height, shape.filter_width, shape.batch, shape.height,
          shape.width, shape.in_channels, shape.out_channels, shape.stride);
  return plans;
}

}  // namespace kiln::cuda
