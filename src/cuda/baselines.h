// cuDNN's own batch norm, pooling, softmax and ReLU, for `kiln bench kernels` to time beside kiln's.
// Training never calls them. This header needs none of CUDA's.
#pragma once

#include <optional>

#include "kernels/pool.h"
#include "runtime/program.h"

namespace kiln::cuda {

/// A forward call writes `y`. A backward one has `dy`, and writes `dx`.
struct BaselineCall {
  enum class Op { batch_norm, max_pool, average_pool, softmax, relu };

  static constexpr const char* kName = "cudnn";
  Op op;
  bool backward;
  kernels::PoolShape shape;  ///< Without a pool, its windows are single pixels.
  double epsilon;
  void* x;
  void* y;
  void* dy;
  void* dx;
  void* gamma;
  void* beta;
  void* mean;
  void* inverse_deviation;
  void* d_gamma;
  void* d_beta;

  const char* name() const {
    constexpr const char* kNames[] = {"cudnn_batch_norm", "cudnn_max_pool", "cudnn_average_pool",
                                      "cudnn_softmax", "cudnn_relu"};
    return kNames[static_cast<int>(op)];
  }
};

/// An unfused program that shares no memory, with cuDNN's calls in place of the kernels that they match.
/// Nothing if they match none. Batch norm apart, it may have each op once at most.
std::optional<Program> with_cudnn_ops(const Program& unfused);

class Baselines {
 public:
  Baselines(Device& device, kernels::CudaStream stream) : device_(device), stream_(stream) {}

  /// A batch norm's backward call must be prepared after its forward one.
  Launch prepare(const BaselineCall& call);

 private:
  Device& device_;
  kernels::CudaStream stream_;
  std::map<const void*, std::weak_ptr<std::byte>> reserves_;  // What each forward call leaves, by its `mean`.
};

}  // namespace kiln::cuda
