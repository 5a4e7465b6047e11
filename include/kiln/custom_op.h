// Adds an op with a kernel of your own. Compile the file that includes this with kiln_kernel_sources().
//
// A kernel is a functor of plain values that computes one element of the result, in fp32:
//
//   struct Square {
//     static constexpr const char* kName = "square";
//     KILN_HOST_DEVICE float operator()(int64_t i, Input x) const { return x[i] * x[i]; }
//   };
//
// That runs on both back ends and in every precision. To launch CUDA code of your own in its place, add
//
//   void enqueue(CudaStream stream, Output y, Input x) const;  // Under #ifdef KILN_GPU_SOURCE.
//
// which may neither allocate nor wait, since a CUDA graph captures it. Tensors are aligned to 16 bytes.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/custom_kernel.h"
#include "kiln/ops.h"

#if defined(__CUDACC__) || defined(KILN_EMULATOR)
/// Defined where __global__ functions can be compiled.
#define KILN_GPU_SOURCE
#include "kernels/vector.cuh"
#endif

namespace kiln {

struct ResultType {
  ResultType(Shape shape, std::optional<DType> dtype = {}) : shape(std::move(shape)), dtype(dtype) {}

  Shape shape;
  std::optional<DType> dtype;  ///< By default the first input's.
};

namespace detail {

Tensor emit_custom(const CustomKernel& kernel, const ResultType& type, std::span<const Tensor> inputs);

template <class Kernel>
Kernel functor_of(const CustomKernel& call) {
  Kernel kernel;
  std::memcpy(static_cast<void*>(&kernel), call.functor, sizeof kernel);
  return kernel;
}

template <class Kernel, size_t... I>
void run_on_cpu(const CustomKernel& call, int64_t first, int count, float* values) {
  const auto loop = [&, kernel = functor_of<Kernel>(call)](auto... inputs) {
    for (int i = 0; i < count; ++i) values[i] = kernel(first + i, inputs...);
  };
  // With the type spelled out, the compiler drops the test in each read and can vectorise.
  if (((call.inputs[I].dtype == DType::fp32) && ...))
    return loop(Input{call.inputs[I].data, call.inputs[I].count, DType::fp32}...);
  loop(call.inputs[I]...);
}

#ifdef KILN_GPU_SOURCE
inline constexpr int kElementsPerThread = 4;

// each_element: a user's kernel.
//
// Computes  y[i] = kernel(i, inputs...).
// Bytes     Whatever the kernel reads, and one element written.
// Launch    256 threads a block. A thread has four elements, a block's width apart, so warps stay coalesced.
template <class T, class Kernel, class... Inputs>
__global__ void __launch_bounds__(kernels::kBlockSize)
    each_element(Kernel kernel, Output y, Inputs... inputs) {
  const int64_t first = int64_t{blockIdx.x} * kElementsPerThread * kernels::kBlockSize + threadIdx.x;
  // All are computed before any is stored, so that their loads overlap.
  float values[kElementsPerThread] = {};
#pragma unroll
  for (int k = 0; k < kElementsPerThread; ++k) {
    const int64_t i = first + k * kernels::kBlockSize;
    if (i < y.count) values[k] = kernel(i, inputs...);
  }
#pragma unroll
  for (int k = 0; k < kElementsPerThread; ++k) {
    const int64_t i = first + k * kernels::kBlockSize;
    if (i < y.count) static_cast<T*>(y.data)[i] = static_cast<T>(values[k]);
  }
}

template <class Kernel>
concept HasEnqueue = requires {
  &Kernel::enqueue;
};

template <class Kernel, class... Inputs>
void enqueue(const Kernel& kernel, CudaStream stream, Output y, Inputs... inputs) {
  if constexpr (HasEnqueue<Kernel>) {
    kernel.enqueue(stream, y, inputs...);
  } else {
    const auto entry = y.dtype == DType::fp32   ? each_element<float, Kernel, Inputs...>
                       : y.dtype == DType::fp16 ? each_element<__half, Kernel, Inputs...>
                                                : each_element<__nv_bfloat16, Kernel, Inputs...>;
    kernels::launch(entry, kernels::thread_per_item(kernels::ceil_div(y.count, kElementsPerThread)), stream,
                    kernel, y, inputs...);
  }
}

template <class Kernel, size_t... I>
void run_on_gpu(const CustomKernel& call, CudaStream stream) {
  detail::enqueue(functor_of<Kernel>(call), stream, call.result, call.inputs[I]...);
}
#endif

template <class Kernel, size_t... I>
CustomKernel erase_kernel(const Kernel& kernel, std::index_sequence<I...> /*inputs*/) {
  CustomKernel erased{};
  erased.own_name = Kernel::kName;
  erased.on_cpu = run_on_cpu<Kernel, I...>;
#ifdef KILN_GPU_SOURCE
  erased.on_gpu = run_on_gpu<Kernel, I...>;
#endif
  if constexpr (!std::is_empty_v<Kernel>) std::memcpy(erased.functor, &kernel, sizeof kernel);
  return erased;
}

}  // namespace detail

/// Records one launch of `kernel`, which is given an Input for each of `inputs`, and returns its result.
template <class Kernel, class... Tensors>
Tensor custom_op(const Kernel& kernel, const ResultType& type, Tensors... inputs) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= CustomKernel::kMaxBytes,
                "a kernel is copied to the device: keep it to 256 bytes of plain values");
  static_assert(sizeof...(Tensors) >= 1 && sizeof...(Tensors) <= CustomKernel::kMaxInputs,
                "a kernel takes from 1 to 8 tensors");
  const Tensor all[] = {inputs...};
  return detail::emit_custom(detail::erase_kernel(kernel, std::index_sequence_for<Tensors...>()), type, all);
}

/// Records the ops, kiln's or custom ones, that take the gradient of a result to those of its inputs. An
/// empty Tensor stands for no gradient, and those that training has no use for are never computed.
using GradientRule = std::function<std::vector<Tensor>(Tensor dy)>;

/// Gives `y`, the result of a custom_op, its gradient with respect to `inputs`. Returns `y`.
Tensor with_gradient(Tensor y, const std::vector<Tensor>& inputs, const GradientRule& rule);

}  // namespace kiln
