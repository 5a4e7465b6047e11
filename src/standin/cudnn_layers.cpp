// cuDNN's batch norm, pooling, softmax and ReLU, on packed NHWC tensors. Each computes from its descriptors.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "standin/cudnn_finalize.h"
#include "standin/numbers.h"

using namespace kiln::standin;

namespace {

struct Window {
  bool is_max;
  std::array<int64_t, 2> size, padding, stride;
};

// Sizes are in the order N, H, W, C.
auto& tensors = *new Handles<cudnnTensorDescriptor_t, Layout, CUDNN_STATUS_BAD_PARAM>("tensor descriptor");
auto& windows = *new Handles<cudnnPoolingDescriptor_t, Window, CUDNN_STATUS_BAD_PARAM>("pooling descriptor");
auto& activations =
    *new Handles<cudnnActivationDescriptor_t, bool, CUDNN_STATUS_BAD_PARAM>("activation descriptor");

// Invented, so that a caller who passes none is caught.
constexpr size_t kWorkspaceBytes = 1024;
constexpr size_t kReserveBytes = 256;
constexpr char kReserveMark = 42;

using Floats = std::vector<float>;

cudnnStatus_t call(const char* function, const auto& body) {
  return serve(function, CUDNN_STATUS_EXECUTION_FAILED_CUDART, body);
}

void supported(bool condition, const char* what) {
  expect(condition, CUDNN_STATUS_NOT_SUPPORTED, "{} is not modelled", what);
}

struct Argument {
  Argument(cudnnTensorDescriptor_t descriptor, const void* data)
      : layout(tensors[descriptor]), data(const_cast<void*>(data)) {}

  Layout layout;
  void* data;
};

void expect_alike(std::initializer_list<cudnnTensorDescriptor_t> descriptors) {
  const Layout& first = tensors[*descriptors.begin()];
  for (cudnnTensorDescriptor_t other : descriptors) {
    expect(tensors[other].sizes == first.sizes && tensors[other].number == first.number,
           CUDNN_STATUS_BAD_PARAM, "tensors that must be alike differ");
  }
}

// `compute` takes the inputs, and fills outputs that start as zeros.
using Compute = std::function<void(const std::vector<Floats>& in, std::vector<Floats>& out)>;

void enqueue(Runtime& runtime, cudnnHandle_t handle, const void* alpha, const void* beta,
             const std::vector<Argument>& inputs, const std::vector<Argument>& outputs,
             const Compute& compute, std::vector<Operand> scratch = {}) {
  runtime.require_device();
  cudaStream_t stream = cudnn_handles[handle].stream;
  runtime.require_stream_on(cudnn_handles[handle].device, stream);
  supported(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0, "blending");
  Work work{.name = "a cuDNN layer", .operands = std::move(scratch)};
  for (const Argument& input : inputs)
    work.operands.push_back({"an input", input.data, input.layout.span_bytes()});
  for (const Argument& output : outputs)
    work.operands.push_back({"an output", output.data, output.layout.span_bytes()});
  work.run = [=] {
    std::vector<Floats> in(inputs.size());
    std::vector<Floats> out(outputs.size());
    for (size_t i = 0; i < in.size(); ++i) in[i] = gather(inputs[i].layout, inputs[i].data);
    for (size_t i = 0; i < out.size(); ++i) out[i].resize(outputs[i].layout.count());
    compute(in, out);
    for (size_t i = 0; i < out.size(); ++i) scatter(out[i], 1, 0, outputs[i].layout, outputs[i].data);
  };
  runtime.streams.enqueue(stream, std::move(work));
}

// Calls visit(an output element, the input elements in its window).
void for_windows(const Window& window, const Layout& x, const Layout& y, const auto& visit) {
  const auto [batch, height, width, channels] = y.sizes;
  for (int64_t out = 0; out < y.count(); ++out) {
    const int64_t pixel = out / channels;
    const int64_t top = pixel / width % height * window.stride[0] - window.padding[0];
    const int64_t left = pixel % width * window.stride[1] - window.padding[1];
    std::vector<int64_t> elements;
    for (int64_t row = std::max<int64_t>(top, 0); row < std::min(top + window.size[0], x.sizes[1]); ++row) {
      for (int64_t column = std::max<int64_t>(left, 0); column < std::min(left + window.size[1], x.sizes[2]);
           ++column)
        elements.push_back(pixel / width / height * x.strides[0] + row * x.strides[1] + column * channels +
                           out % channels);
    }
    visit(out, elements);
  }
}

// Calls visit(an output element, an input element, the latter's weight in it).
auto pool_weights(cudnnPoolingDescriptor_t descriptor, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y) {
  const Window window = windows[descriptor];
  for (const int axis : {0, 1}) {
    const int64_t room = tensors[x].sizes[axis + 1] + 2 * window.padding[axis] - window.size[axis];
    expect(tensors[y].sizes[axis + 1] == room / window.stride[axis] + 1, CUDNN_STATUS_BAD_PARAM,
           "y has the wrong size");
  }
  return [window, in = tensors[x], out = tensors[y]](const Floats& values, const auto& visit) {
    for_windows(window, in, out, [&](int64_t place, const std::vector<int64_t>& elements) {
      if (window.is_max)
        return visit(place, *std::ranges::max_element(elements, {}, [&](int64_t i) { return values[i]; }),
                     1.0F);
      for (const int64_t i : elements) visit(place, i, 1.0F / static_cast<float>(elements.size()));
    });
  };
}

// The mean over the rows of term(element), for each channel.
Floats channel_means(size_t count, size_t channels, const auto& term) {
  std::vector<double> sums(channels);
  for (size_t i = 0; i < count; ++i)
    sums[i % channels] += term(i) * static_cast<double>(channels) / static_cast<double>(count);
  return {sums.begin(), sums.end()};
}

std::vector<Operand> check_batch_norm(cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
                                      cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t vector,
                                      Operand workspace, Operand reserve) {
  supported(mode != CUDNN_BATCHNORM_PER_ACTIVATION && ops == CUDNN_BATCHNORM_OPS_BN,
            "this kind of batch norm");
  expect(tensors[vector].number == Number::fp32 &&
             tensors[vector].sizes == std::array<int64_t, 4>{1, 1, 1, tensors[x].sizes[3]},
         CUDNN_STATUS_BAD_PARAM, "the scale and shift must be fp32, 1 x C x 1 x 1");
  expect(workspace.bytes >= kWorkspaceBytes && reserve.bytes >= kReserveBytes, CUDNN_STATUS_BAD_PARAM,
         "the workspace or the reserve is too small");
  return {workspace, reserve};
}

size_t softmax_width(cudnnSoftmaxAlgorithm_t algorithm, cudnnSoftmaxMode_t mode, cudnnTensorDescriptor_t y) {
  supported(algorithm == CUDNN_SOFTMAX_ACCURATE, "this algorithm");
  return mode == CUDNN_SOFTMAX_MODE_INSTANCE ? tensors[y].strides[0] : tensors[y].sizes[3];
}

}  // namespace

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return call(__func__, [&](Runtime&) { *tensor = tensors.add({}); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return call(__func__, [&](Runtime&) { tensors.remove(tensor); });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  return call(__func__, [&](Runtime&) {
    const std::map<cudnnDataType_t, Number> numbers{{CUDNN_DATA_FLOAT, Number::fp32},
                                                    {CUDNN_DATA_HALF, Number::fp16},
                                                    {CUDNN_DATA_BFLOAT16, Number::bf16}};
    supported(format == CUDNN_TENSOR_NHWC && numbers.contains(type), "this format or type");
    expect(std::min({n, c, h, w}) > 0, CUDNN_STATUS_BAD_PARAM, "a size is not positive");
    tensors[tensor] = {numbers.at(type), {n, h, w, c}, {int64_t{h} * w * c, int64_t{w} * c, c, 1}};
  });
}

cudnnStatus_t cudnnCreatePoolingDescriptor(cudnnPoolingDescriptor_t* window) {
  return call(__func__, [&](Runtime&) { *window = windows.add({}); });
}

cudnnStatus_t cudnnDestroyPoolingDescriptor(cudnnPoolingDescriptor_t window) {
  return call(__func__, [&](Runtime&) { windows.remove(window); });
}

cudnnStatus_t cudnnSetPooling2dDescriptor(cudnnPoolingDescriptor_t window, cudnnPoolingMode_t mode,
                                          cudnnNanPropagation_t, int height, int width, int row_padding,
                                          int column_padding, int row_stride, int column_stride) {
  return call(__func__, [&](Runtime&) {
    supported(mode != CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING, "counting the padding");
    windows[window] = {mode != CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
                       {height, width},
                       {row_padding, column_padding},
                       {row_stride, column_stride}};
  });
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t window, const void* alpha,
                                  cudnnTensorDescriptor_t x_type, const void* x, const void* beta,
                                  cudnnTensorDescriptor_t y_type, void* y) {
  return call(__func__, [&](Runtime& runtime) {
    enqueue(runtime, handle, alpha, beta, {{x_type, x}}, {{y_type, y}},
            [weights = pool_weights(window, x_type, y_type)](const auto& in, auto& out) {
              weights(in[0],
                      [&](int64_t to, int64_t from, float weight) { out[0][to] += weight * in[0][from]; });
            });
  });
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t handle, cudnnPoolingDescriptor_t window, const void* alpha,
                                   cudnnTensorDescriptor_t y_type, const void* y,
                                   cudnnTensorDescriptor_t dy_type, const void* dy,
                                   cudnnTensorDescriptor_t x_type, const void* x, const void* beta,
                                   cudnnTensorDescriptor_t dx_type, void* dx) {
  return call(__func__, [&](Runtime& runtime) {
    expect_alike({x_type, dx_type});
    expect_alike({y_type, dy_type});
    enqueue(runtime, handle, alpha, beta, {{x_type, x}, {dy_type, dy}, {y_type, y}}, {{dx_type, dx}},
            [weights = pool_weights(window, x_type, y_type)](const auto& in, auto& out) {
              weights(in[0],
                      [&](int64_t from, int64_t to, float weight) { out[0][to] += weight * in[1][from]; });
            });
  });
}

cudnnStatus_t cudnnCreateActivationDescriptor(cudnnActivationDescriptor_t* activation) {
  return call(__func__, [&](Runtime&) { *activation = activations.add(false); });
}

cudnnStatus_t cudnnDestroyActivationDescriptor(cudnnActivationDescriptor_t activation) {
  return call(__func__, [&](Runtime&) { activations.remove(activation); });
}

cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t activation, cudnnActivationMode_t mode,
                                           cudnnNanPropagation_t, double) {
  return call(__func__, [&](Runtime&) { activations[activation] = mode == CUDNN_ACTIVATION_RELU; });
}

cudnnStatus_t cudnnActivationForward(cudnnHandle_t handle, cudnnActivationDescriptor_t activation,
                                     const void* alpha, cudnnTensorDescriptor_t x_type, const void* x,
                                     const void* beta, cudnnTensorDescriptor_t y_type, void* y) {
  return call(__func__, [&](Runtime& runtime) {
    supported(activations[activation], "any activation but ReLU");
    expect_alike({x_type, y_type});
    enqueue(runtime, handle, alpha, beta, {{x_type, x}}, {{y_type, y}}, [](const auto& in, auto& out) {
      for (size_t i = 0; i < in[0].size(); ++i) out[0][i] = std::max(in[0][i], 0.0F);
    });
  });
}

cudnnStatus_t cudnnActivationBackward(cudnnHandle_t handle, cudnnActivationDescriptor_t activation,
                                      const void* alpha, cudnnTensorDescriptor_t y_type, const void* y,
                                      cudnnTensorDescriptor_t dy_type, const void* dy,
                                      cudnnTensorDescriptor_t x_type, const void* x, const void* beta,
                                      cudnnTensorDescriptor_t dx_type, void* dx) {
  return call(__func__, [&](Runtime& runtime) {
    supported(activations[activation], "any activation but ReLU");
    expect_alike({x_type, y_type, dx_type, dy_type});
    enqueue(runtime, handle, alpha, beta, {{x_type, x}, {dy_type, dy}, {y_type, y}}, {{dx_type, dx}},
            [](const auto& in, auto& out) {
              for (size_t i = 0; i < in[0].size(); ++i) out[0][i] = in[0][i] > 0 ? in[1][i] : 0;
            });
  });
}

cudnnStatus_t cudnnSoftmaxForward(cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t algorithm,
                                  cudnnSoftmaxMode_t mode, const void* alpha, cudnnTensorDescriptor_t x_type,
                                  const void* x, const void* beta, cudnnTensorDescriptor_t y_type, void* y) {
  return call(__func__, [&](Runtime& runtime) {
    expect_alike({x_type, y_type});
    const size_t width = softmax_width(algorithm, mode, y_type);
    enqueue(runtime, handle, alpha, beta, {{x_type, x}}, {{y_type, y}}, [width](const auto& in, auto& out) {
      for (size_t row = 0; row < in[0].size(); row += width) {
        const float largest = std::ranges::max(std::span(in[0]).subspan(row, width));
        float sum = 0;
        for (size_t i = row; i < row + width; ++i) sum += out[0][i] = std::exp(in[0][i] - largest);
        for (size_t i = row; i < row + width; ++i) out[0][i] /= sum;
      }
    });
  });
}

cudnnStatus_t cudnnSoftmaxBackward(cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t algorithm,
                                   cudnnSoftmaxMode_t mode, const void* alpha, cudnnTensorDescriptor_t y_type,
                                   const void* y, cudnnTensorDescriptor_t dy_type, const void* dy,
                                   const void* beta, cudnnTensorDescriptor_t dx_type, void* dx) {
  return call(__func__, [&](Runtime& runtime) {
    expect_alike({y_type, dy_type, dx_type});
    const size_t width = softmax_width(algorithm, mode, y_type);
    enqueue(runtime, handle, alpha, beta, {{y_type, y}, {dy_type, dy}}, {{dx_type, dx}},
            [width](const auto& in, auto& out) {
              for (size_t row = 0; row < in[0].size(); row += width) {
                float sum = 0;
                for (size_t i = row; i < row + width; ++i) sum += in[0][i] * in[1][i];
                for (size_t i = row; i < row + width; ++i) out[0][i] = in[0][i] * (in[1][i] - sum);
              }
            });
  });
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, cudnnTensorDescriptor_t x,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t y, cudnnTensorDescriptor_t, cudnnActivationDescriptor_t,
    size_t* bytes) {
  return call(__func__, [&](Runtime&) {
    expect_alike({x, y});
    *bytes = kWorkspaceBytes;
  });
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, cudnnTensorDescriptor_t x,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t dy, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t dx,
    cudnnTensorDescriptor_t, cudnnActivationDescriptor_t, size_t* bytes) {
  return call(__func__, [&](Runtime&) {
    expect_alike({x, dy, dx});
    *bytes = kWorkspaceBytes;
  });
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                   cudnnBatchNormOps_t,
                                                                   cudnnActivationDescriptor_t,
                                                                   cudnnTensorDescriptor_t, size_t* bytes) {
  return call(__func__, [&](Runtime&) { *bytes = kReserveBytes; });
}

cudnnStatus_t cudnnBatchNormalizationForwardTrainingEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const void* alpha,
    const void* beta, cudnnTensorDescriptor_t x_type, const void* x, cudnnTensorDescriptor_t, const void*,
    cudnnTensorDescriptor_t y_type, void* y, cudnnTensorDescriptor_t vector, const void* scale,
    const void* shift, double, void* running_mean, void* running_var, double epsilon, void* mean,
    void* inverse_deviation, cudnnActivationDescriptor_t, void* workspace, size_t workspace_bytes,
    void* reserve, size_t reserve_bytes) {
  const auto compute = [=](const std::vector<Floats>& in, std::vector<Floats>& out) {
    const size_t count = in[0].size();
    const size_t channels = in[1].size();
    out[1] = channel_means(count, channels, [&](size_t i) { return in[0][i]; });
    const auto centred = [&](size_t i) { return in[0][i] - out[1][i % channels]; };
    out[2] = channel_means(count, channels, [&](size_t i) { return centred(i) * centred(i); });
    for (float& variance : out[2]) variance = static_cast<float>(1 / std::sqrt(variance + epsilon));
    for (size_t i = 0; i < count; ++i)
      out[0][i] = centred(i) * out[2][i % channels] * in[1][i % channels] + in[2][i % channels];
    *static_cast<char*>(reserve) = kReserveMark;
  };
  return call(__func__, [&](Runtime& runtime) {
    supported(running_mean == nullptr && running_var == nullptr, "keeping running statistics");
    expect_alike({x_type, y_type});
    enqueue(runtime, handle, alpha, beta, {{x_type, x}, {vector, scale}, {vector, shift}},
            {{y_type, y}, {vector, mean}, {vector, inverse_deviation}}, compute,
            check_batch_norm(mode, ops, x_type, vector, {"the workspace", workspace, workspace_bytes},
                             {"the reserve", reserve, reserve_bytes}));
  });
}

cudnnStatus_t cudnnBatchNormalizationBackwardEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const void* alpha,
    const void* beta, const void*, const void*, cudnnTensorDescriptor_t x_type, const void* x,
    cudnnTensorDescriptor_t, const void*, cudnnTensorDescriptor_t dy_type, const void* dy,
    cudnnTensorDescriptor_t, void*, cudnnTensorDescriptor_t dx_type, void* dx, cudnnTensorDescriptor_t vector,
    const void* scale, const void*, void* d_scale, void* d_shift, double, const void* mean,
    const void* inverse_deviation, cudnnActivationDescriptor_t, void* workspace, size_t workspace_bytes,
    void* reserve, size_t reserve_bytes) {
  const auto compute = [=](const std::vector<Floats>& in, std::vector<Floats>& out) {
    expect(*static_cast<char*>(reserve) == kReserveMark, cudaErrorIllegalAddress,
           "the reserve is not the forward pass's");
    const size_t count = in[0].size();
    const size_t channels = in[2].size();
    const auto normal = [&](size_t i) { return (in[0][i] - in[3][i % channels]) * in[4][i % channels]; };
    out[1] = channel_means(count, channels, [&](size_t i) { return in[1][i] * normal(i); });
    out[2] = channel_means(count, channels, [&](size_t i) { return in[1][i]; });
    for (size_t i = 0; i < count; ++i) {
      const size_t c = i % channels;
      out[0][i] = in[2][c] * in[4][c] * (in[1][i] - out[2][c] - normal(i) * out[1][c]);
    }
    for (Floats* means : {&out[1], &out[2]}) {
      for (float& value : *means) value *= static_cast<float>(count) / static_cast<float>(channels);
    }
  };
  return call(__func__, [&](Runtime& runtime) {
    expect_alike({x_type, dy_type, dx_type});
    enqueue(runtime, handle, alpha, beta,
            {{x_type, x}, {dy_type, dy}, {vector, scale}, {vector, mean}, {vector, inverse_deviation}},
            {{dx_type, dx}, {vector, d_scale}, {vector, d_shift}}, compute,
            check_batch_norm(mode, ops, x_type, vector, {"the workspace", workspace, workspace_bytes},
                             {"the reserve", reserve, reserve_bytes}));
  });
}
