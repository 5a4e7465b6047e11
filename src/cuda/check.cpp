#include "cuda/check.h"

#include <array>

#include "base/check.h"

namespace kiln::cuda {

void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) fail("CUDA failed to {}: {}", what, cudaGetErrorString(status));
}

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  fail("cuDNN failed to {}: {} {}", what, cudnnGetErrorString(status), detail.data());
}

void check(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS failed to {}: {}", what, cublasGetStatusString(status));
}

void check(ncclResult_t status, const char* what) {
  if (status == ncclSuccess) return;
  fail("NCCL failed to {}: {}. {} (NCCL_DEBUG=WARN prints more)", what, ncclGetErrorString(status),
       ncclGetLastError(nullptr));
}

OwnedEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return OwnedEvent(event);
}

}  // namespace kiln::cuda
