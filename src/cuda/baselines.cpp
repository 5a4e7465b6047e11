#include "cuda/baselines.h"

#include "base/check.h"
#include "cuda/check.h"

namespace kiln::cuda {
namespace {

using Op = BaselineCall::Op;

constexpr float kOne = 1;
constexpr float kZero = 0;
// With the Ex calls, these select cuDNN's fastest kernels for NHWC.
constexpr cudnnBatchNormMode_t kNormMode = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;
constexpr cudnnBatchNormOps_t kNormOps = CUDNN_BATCHNORM_OPS_BN;

template <class Object>
std::shared_ptr<Object> create(cudnnStatus_t (*make)(Object**), cudnnStatus_t (*destroy)(Object*)) {
  Object* object = nullptr;
  check(make(&object), "create a descriptor");
  return {object, destroy};
}

using TensorDescriptor = std::shared_ptr<cudnnTensorStruct>;

TensorDescriptor describe(DType dtype, int64_t batch, int channels, int height, int width) {
  constexpr cudnnDataType_t kTypes[] = {CUDNN_DATA_FLOAT, CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF};
  TensorDescriptor tensor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NHWC, kTypes[static_cast<int>(dtype)],
                                   static_cast<int>(batch), channels, height, width),
        "describe a tensor");
  return tensor;
}

// A call with its descriptors. Each function enqueues it.
struct Prepared : BaselineCall {
  std::shared_ptr<cudnnContext> handle = create(cudnnCreate, cudnnDestroy);
  TensorDescriptor in =
      describe(shape.dtype, shape.batch, shape.channels, shape.rows.input, shape.columns.input);
  TensorDescriptor out =
      describe(shape.dtype, shape.batch, shape.channels, shape.rows.output, shape.columns.output);
  TensorDescriptor vector = describe(DType::fp32, 1, shape.channels, 1, 1);
  std::shared_ptr<cudnnPoolingStruct> window;
  std::shared_ptr<cudnnActivationStruct> activation;
  Buffer workspace;
  Buffer reserve;
  size_t workspace_bytes = 0;
  size_t reserve_bytes = 0;

  void size_batch_norm() {
    check(backward ? cudnnGetBatchNormalizationBackwardExWorkspaceSize(
                         handle.get(), kNormMode, kNormOps, in.get(), nullptr, in.get(), nullptr, in.get(),
                         vector.get(), nullptr, &workspace_bytes)
                   : cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
                         handle.get(), kNormMode, kNormOps, in.get(), nullptr, in.get(), vector.get(),
                         nullptr, &workspace_bytes),
          "size a batch norm's workspace");
    check(cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle.get(), kNormMode, kNormOps, nullptr,
                                                               in.get(), &reserve_bytes),
          "size a batch norm's reserve");
  }

  void describe_window() {
    window = create(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
    const cudnnPoolingMode_t mode =
        op == Op::max_pool ? CUDNN_POOLING_MAX : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    check(cudnnSetPooling2dDescriptor(window.get(), mode, CUDNN_PROPAGATE_NAN, shape.rows.size,
                                      shape.columns.size, shape.rows.padding, shape.columns.padding,
                                      shape.rows.stride, shape.columns.stride),
          "describe a pool");
  }

  void describe_activation() {
    activation = create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);
    check(cudnnSetActivationDescriptor(activation.get(), CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0),
          "describe ReLU");
  }

  cudnnStatus_t batch_norm() const {
    if (!backward) {
      return cudnnBatchNormalizationForwardTrainingEx(
          handle.get(), kNormMode, kNormOps, &kOne, &kZero, in.get(), x, nullptr, nullptr, in.get(), y,
          vector.get(), gamma, beta, 0, nullptr, nullptr, epsilon, mean, inverse_deviation, nullptr,
          workspace.get(), workspace_bytes, reserve.get(), reserve_bytes);
    }
    return cudnnBatchNormalizationBackwardEx(
        handle.get(), kNormMode, kNormOps, &kOne, &kZero, &kOne, &kZero, in.get(), x, nullptr, nullptr,
        in.get(), dy, nullptr, nullptr, in.get(), dx, vector.get(), gamma, nullptr, d_gamma, d_beta, epsilon,
        mean, inverse_deviation, nullptr, workspace.get(), workspace_bytes, reserve.get(), reserve_bytes);
  }

  cudnnStatus_t pool() const {
    if (!backward)
      return cudnnPoolingForward(handle.get(), window.get(), &kOne, in.get(), x, &kZero, out.get(), y);
    return cudnnPoolingBackward(handle.get(), window.get(), &kOne, out.get(), y, out.get(), dy, in.get(), x,
                                &kZero, in.get(), dx);
  }

  cudnnStatus_t softmax() const {
    constexpr cudnnSoftmaxAlgorithm_t kAlgorithm = CUDNN_SOFTMAX_ACCURATE;
    constexpr cudnnSoftmaxMode_t kMode = CUDNN_SOFTMAX_MODE_INSTANCE;
    if (!backward)
      return cudnnSoftmaxForward(handle.get(), kAlgorithm, kMode, &kOne, in.get(), x, &kZero, in.get(), y);
    return cudnnSoftmaxBackward(handle.get(), kAlgorithm, kMode, &kOne, in.get(), y, in.get(), dy, &kZero,
                                in.get(), dx);
  }

  cudnnStatus_t relu() const {
    if (!backward)
      return cudnnActivationForward(handle.get(), activation.get(), &kOne, in.get(), x, &kZero, in.get(), y);
    return cudnnActivationBackward(handle.get(), activation.get(), &kOne, in.get(), y, in.get(), dy, in.get(),
                                   x, &kZero, in.get(), dx);
  }
};

}  // namespace

Launch Baselines::prepare(const BaselineCall& call) {
  Prepared prepared{call};
  check(cudnnSetStream(prepared.handle.get(), stream_), "take a stream");
  auto enqueue = &Prepared::softmax;
  if (call.op == Op::batch_norm) {
    enqueue = &Prepared::batch_norm;
    prepared.size_batch_norm();
    prepared.workspace = device_.allocate(prepared.workspace_bytes, Memory::device);
    prepared.reserve = call.backward ? reserves_.at(call.mean).lock()
                                     : device_.allocate(prepared.reserve_bytes, Memory::device);
    reserves_[call.mean] = prepared.reserve;
  } else if (call.op == Op::relu) {
    enqueue = &Prepared::relu;
    prepared.describe_activation();
  } else if (call.op != Op::softmax) {
    enqueue = &Prepared::pool;
    prepared.describe_window();
  }
  return [prepared, enqueue] { check((prepared.*enqueue)(), "run one of its own ops"); };
}

}  // namespace kiln::cuda
