// Convolutions through cuDNN and matrix products through cuBLAS.
#pragma once

#include "cuda/engines.h"
#include "runtime/device.h"

namespace kiln::cuda {

/// Library calls never overlap, even on different streams, so one workspace serves them all.
struct Workspace {
  Buffer buffer;
  size_t bytes;
};

class Cudnn {
 public:
  Cudnn(cudaStream_t stream, Workspace workspace, const DeviceOptions& options);

  /// Asks for the engines that the options and the workspace allow.
  EngineRequest request(size_t limit) const;
  Launch bind(const kernels::FusedConvolution& call, const Descriptor& plan, cudaStream_t stream) const;

 private:
  cudaStream_t stream_;
  Workspace workspace_;
  DeviceOptions options_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

class Cublas {
 public:
  Cublas(cudaStream_t stream, Workspace workspace, const DeviceOptions& options);

  Launch prepare(const kernels::MatMul& call) const;

 private:
  Workspace workspace_;
  bool tf32_;
  Owned<cublasHandle_t, cublasDestroy> handle_;
};

}  // namespace kiln::cuda
