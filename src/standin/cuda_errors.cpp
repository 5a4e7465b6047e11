// The CUDA runtime: the last error, and the names of errors.
#include <algorithm>
#include <array>

#include "standin/runtime.h"

using namespace kiln::standin;

namespace {

struct ErrorText {
  cudaError_t status;
  const char* name;
  const char* description;
};

ErrorText text_of(cudaError_t status) {
#define ERROR(status, description) \
  ErrorText { status, #status, description }
  static constexpr std::array kTexts = {
      ERROR(cudaSuccess, "no error"),
      ERROR(cudaErrorInvalidValue, "invalid argument"),
      ERROR(cudaErrorMemoryAllocation, "out of memory"),
      ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
      ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
      ERROR(cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"),
      ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
      ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
      ERROR(cudaErrorNoKernelImageForDevice, "no kernel image is available for execution on the device"),
      ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
      ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
      ERROR(cudaErrorNotReady, "device not ready"),
      ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
      ERROR(cudaErrorIllegalInstruction, "an illegal instruction was encountered"),
      ERROR(cudaErrorMisalignedAddress, "misaligned address"),
      ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
      ERROR(cudaErrorNotSupported, "operation not supported"),
      ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
      ERROR(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"),
      ERROR(cudaErrorStreamCaptureMerge, "operation would result in a merge of separate capture sequences"),
      ERROR(cudaErrorStreamCaptureUnmatched, "capture was not ended in the same stream as it began"),
      ERROR(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
      ERROR(cudaErrorStreamCaptureIsolation, "dependency created on uncaptured work in another stream"),
      ERROR(cudaErrorStreamCaptureImplicit,
            "operation would make the legacy stream depend on a capturing blocking stream"),
      ERROR(cudaErrorCapturedEvent,
            "operation not permitted on an event last recorded in a capturing stream"),
      ERROR(cudaErrorStreamCaptureWrongThread,
            "attempt to terminate a thread-local capture sequence from another thread")};
#undef ERROR
  const auto* found = std::ranges::find(kTexts, status, &ErrorText::status);
  if (found == kTexts.end()) return {status, "unrecognized error code", "unrecognized error code"};
  return *found;
}

}  // namespace

const char* cudaGetErrorName(cudaError_t status) { return text_of(status).name; }

const char* cudaGetErrorString(cudaError_t status) { return text_of(status).description; }

cudaError_t cudaPeekAtLastError() {
  const std::scoped_lock lock(runtime_mutex);
  const cudaError_t fault = runtime().scheduler.fault();
  return fault != cudaSuccess ? fault : last_cuda_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t status = cudaPeekAtLastError();
  last_cuda_error = cudaSuccess;
  return status;
}
