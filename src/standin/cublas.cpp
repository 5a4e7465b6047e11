// The cuBLAS double. Matrices are column-major.
#include <cublas_v2.h>

#include <algorithm>
#include <numeric>

#include "emulator/mma.h"
#include "standin/numbers.h"
#include "standin/runtime.h"

using namespace kiln::standin;

namespace {

struct CublasHandle {
  int device;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

auto& handles = *new Handles<cublasHandle_t, CublasHandle, CUBLAS_STATUS_NOT_INITIALIZED>("cuBLAS handle");

cublasStatus_t cublas_call(const char* function, const auto& body) {
  return serve(function, CUBLAS_STATUS_EXECUTION_FAILED, body);
}

Number number_of(cudaDataType type) {
  if (type == CUDA_R_32F) return Number::fp32;
  if (type == CUDA_R_16F) return Number::fp16;
  if (type == CUDA_R_16BF) return Number::bf16;
  refuse(CUBLAS_STATUS_NOT_SUPPORTED, "data type {} is not modelled", int{type});
}

/// `count` matrices of rows x columns, `stride` elements apart. The packed form of each goes row by row.
struct Matrices {
  Layout layout;
  Operand operand;

  Matrices(const char* name, const void* data, cudaDataType type, int rows, int columns, int leading,
           bool transposed, int count, int64_t stride)
      : layout{number_of(type),
               {1, count, rows, columns},
               {0, stride, transposed ? leading : 1, transposed ? 1 : leading}},
        operand{name, data, layout.span_bytes()} {
    const int least = std::max(1, transposed ? columns : rows);
    expect(leading >= least, CUBLAS_STATUS_INVALID_VALUE, "the leading dimension of {} is {}, below {}", name,
           leading, least);
    expect(reinterpret_cast<uintptr_t>(data) % size_of(layout.number) == 0, CUBLAS_STATUS_INVALID_VALUE,
           "{} is misaligned", name);
  }
};

/// Each 16 terms are added exactly, and then the sum is cut toward zero.
float tensor_core_sum(const float* a, const float* b, int64_t depth) {
  float sum = 0;
  for (int64_t k = 0; k < depth; k += 16)
    sum = kiln::emulator::cut_to_float(
        std::inner_product(a + k, a + std::min(k + 16, depth), b + k, double{sum}));
  return sum;
}

/// c = alpha * a * transpose(b) + beta * c, so that every sum runs along two packed rows.
struct Product {
  Matrices a;
  Matrices b;
  Matrices c;
  float alpha;
  float beta;
  bool tf32;

  void compute() const {
    std::vector<float> left = gather(a.layout, a.operand.data);
    std::vector<float> right = gather(b.layout, b.operand.data);
    if (tf32) {
      round_to_tf32(left);
      round_to_tf32(right);
    }
    const int64_t depth = a.layout.sizes[3];
    const int64_t rows = c.layout.sizes[2];
    const int64_t columns = c.layout.sizes[3];
    std::vector<float> sums(c.layout.count());
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const float* row = left.data() + i / columns * depth;
      const float* column = right.data() + (i / (rows * columns) * columns + i % columns) * depth;
      sums[i] = a.layout.number == Number::fp32 ? std::transform_reduce(row, row + depth, column, 0.0f)
                                                : tensor_core_sum(row, column, depth);
    }
    scatter(sums, alpha, beta, c.layout, const_cast<void*>(c.operand.data));
  }
};

void check_types(const Runtime& runtime, cudaDataType a, cudaDataType b, cudaDataType c,
                 cublasComputeType_t compute) {
  expect(a == b && (c == a || c == CUDA_R_32F), CUBLAS_STATUS_NOT_SUPPORTED, "the types do not go together");
  expect(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
             (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a == CUDA_R_32F),
         CUBLAS_STATUS_NOT_SUPPORTED, "compute type {} does not suit the data, or is not modelled",
         int{compute});
  if (a == CUDA_R_16BF && runtime.settings.machine.compute_capability < 80) {
    decline(CUBLAS_STATUS_NOT_SUPPORTED, "bf16 needs compute capability 8.0");
  }
}

float host_scalar(const Runtime& runtime, const void* scalar) {
  expect(scalar != nullptr && runtime.memory.place_of(scalar) < 0, CUBLAS_STATUS_INVALID_VALUE,
         "alpha and beta must be on the host");
  return *static_cast<const float*>(scalar);
}

Work product_work(const Product& product, const CublasHandle& handle) {
  const Operand workspace{"the workspace", handle.workspace, handle.workspace_bytes};
  Work work{.name = "a matrix product"};
  for (const Operand& operand : {product.a.operand, product.b.operand, workspace}) {
    expect(!operand.overlaps(product.c.operand), CUBLAS_STATUS_INVALID_VALUE, "C overlaps {}", operand.name);
    if (operand.bytes > 0) work.operands.push_back(operand);
  }
  work.operands.push_back(product.c.operand);
  work.microseconds += static_cast<double>(product.c.layout.count() * product.a.layout.sizes[3]) / 4e8;
  work.run = [product, handle] {
    std::fill_n(static_cast<char*>(handle.workspace), handle.workspace_bytes, static_cast<char>(kPoison));
    product.compute();
  };
  return work;
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  static const std::map<cublasStatus_t, const char*> kTexts = {
      {CUBLAS_STATUS_SUCCESS, "success"},
      {CUBLAS_STATUS_NOT_INITIALIZED, "the library was not initialized"},
      {CUBLAS_STATUS_INVALID_VALUE, "an unsupported value or parameter was passed to the function"},
      {CUBLAS_STATUS_EXECUTION_FAILED, "the function failed to launch on the GPU"},
      {CUBLAS_STATUS_NOT_SUPPORTED, "the requested functionality is not supported"}};
  return kTexts.contains(status) ? kTexts.at(status) : "<unknown>";
}

cublasStatus_t cublasGetProperty(libraryPropertyType property, int* value) {
  *value = property == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
           : property == MINOR_VERSION ? CUBLAS_VER_MINOR
                                       : CUBLAS_VER_PATCH;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return serve(__func__, CUBLAS_STATUS_NOT_INITIALIZED, [&](Runtime& runtime) {
    runtime.require_device();
    runtime.streams.forbid_in_capture();
    *handle = handles.add({.device = current_device});
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return cublas_call(__func__, [&](Runtime& runtime) {
    handles.remove(handle);
    runtime.synchronize(runtime.scheduler.unfinished());
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  // As documented, this forgets the workspace.
  return cublas_call(__func__, [&](Runtime&) { handles[handle] = {handles[handle].device, stream}; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return cublas_call(__func__, [&](Runtime&) {
    expect(reinterpret_cast<uintptr_t>(workspace) % 256 == 0, CUBLAS_STATUS_INVALID_VALUE,
           "the workspace is not aligned to 256 bytes");
    handles[handle].workspace = workspace;
    handles[handle].workspace_bytes = bytes;
  });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k, const void* alpha,
                                          const void* a, cudaDataType a_type, int lda, long long a_stride,
                                          const void* b, cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int count, cublasComputeType_t compute,
                                          cublasGemmAlgo_t /*algorithm*/) {
  return cublas_call(__func__, [&](Runtime& runtime) {
    runtime.require_device();
    const CublasHandle& state = handles[handle];
    runtime.require_stream_on(state.device, state.stream);
    runtime.require_stream_on(current_device, state.stream);
    expect(m >= 0 && n >= 0 && k >= 0 && count >= 0, CUBLAS_STATUS_INVALID_VALUE, "a size is negative");
    // Stricter than cuBLAS, which leaves the result undefined.
    expect(count <= 1 || c_stride >= int64_t{ldc} * (n - 1) + m, CUBLAS_STATUS_INVALID_VALUE,
           "the matrices of C overlap");
    check_types(runtime, a_type, b_type, c_type, compute);

    bool a_transposed = op_a != CUBLAS_OP_N;
    if (runtime.count(&Counters::gemms, &Faults::flip_transpose)) {
      a_transposed = !a_transposed;
      lda = a_transposed ? k : m;
    }
    const Product product{.a = {"A", a, a_type, m, k, lda, a_transposed, count, a_stride},
                          .b = {"B", b, b_type, n, k, ldb, op_b == CUBLAS_OP_N, count, b_stride},
                          .c = {"C", c, c_type, m, n, ldc, false, count, c_stride},
                          .alpha = host_scalar(runtime, alpha),
                          .beta = host_scalar(runtime, beta),
                          .tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32};
    if (m > 0 && n > 0 && count > 0) runtime.streams.enqueue(state.stream, product_work(product, state));
  });
}
