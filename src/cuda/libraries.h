// Convolutions through cuDNN and matrix products through cuBLAS, both on the compute stream.
#pragma once

#include <map>
#include <optional>

#include "cuda/descriptor.h"
#include "kernels/library.h"
#include "runtime/device.h"

namespace kiln::cuda {

/// One stream runs every library call, so one workspace serves them all.
struct Workspace {
  Buffer buffer;
  size_t bytes;
};

class Cudnn {
 public:
  Cudnn(cudaStream_t stream, Workspace workspace, const DeviceOptions& options);

  /// The first call for a shape times the likeliest engines on the call's own operands.
  Launch prepare(const kernels::Convolution& call);

 private:
  Descriptor fastest_plan(const kernels::Convolution& call, const Descriptor& operands) const;
  /// Nothing if the engine cannot run after all.
  std::optional<float> milliseconds(const Descriptor& plan, const Descriptor& operands) const;

  cudaStream_t stream_;
  Workspace workspace_;
  DeviceOptions options_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::pair<kernels::ConvPass, kernels::ConvShape>, Descriptor> plans_;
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
