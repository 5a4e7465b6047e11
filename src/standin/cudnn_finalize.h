// What cuDNN checks and works out when a descriptor is finalized.
#pragma once

#include <cudnn.h>

#include <map>

#include "standin/cudnn_descriptor.h"
#include "standin/cudnn_engines.h"
#include "standin/runtime.h"

namespace kiln::standin {

struct CudnnHandle {
  int device;
  cudaStream_t stream = nullptr;
};

inline auto& cudnn_handles = *new Handles<cudnnHandle_t, CudnnHandle, CUDNN_STATUS_BAD_PARAM>("cuDNN handle");

// The meanings of the two descriptors that cudnnBackendExecute takes.

struct ExecutionPlan {
  Operation operation;
  Engine engine;
};

struct VariantPack {
  std::map<int64_t, void*> pointers;
  void* workspace;
};

void finalize(Runtime& runtime, Descriptor& descriptor);

}  // namespace kiln::standin
