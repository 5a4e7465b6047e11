#include "cuda/versions.h"

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cudnn.h>
#include <fmt/core.h>
#include <nccl.h>

namespace kiln::cuda {

std::string library_versions() {
  const size_t cudnn = cudnnGetVersion();
  int nccl = 0;
  int driver = 0;
  // Each leaves 0 if it cannot tell.
  ncclGetVersion(&nccl);
  cudaDriverGetVersion(&driver);
  return fmt::format(
      "CUDA {}.{}, cuBLAS {}.{}.{}, cuDNN {}.{}.{}, NCCL {}.{}.{}; {}", CUDART_VERSION / 1000,
      CUDART_VERSION / 10 % 100, CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR, CUBLAS_VER_PATCH, cudnn / 10000,
      cudnn / 100 % 100, cudnn % 100, nccl / 10000, nccl / 100 % 100, nccl % 100,
      driver == 0 ? "no driver" : fmt::format("a driver for CUDA {}.{}", driver / 1000, driver / 10 % 100));
}

}  // namespace kiln::cuda
