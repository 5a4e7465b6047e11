#include <array>

#include "base/check.h"
#include "cuda/engines.h"
#include "cuda/libraries.h"

namespace kiln::cuda {

Cudnn::Cudnn(cudaStream_t stream, Workspace workspace, const DeviceOptions& options)
    : stream_(stream), workspace_(std::move(workspace)), options_(options) {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "start");
  handle_.reset(handle);
  check(cudnnSetStream(handle, stream), "take a stream");
}

Launch Cudnn::prepare(const kernels::Convolution& call) {
  require(call.shift == nullptr, "this convolution was compiled for a target with an epilogue");
  const std::array addresses{call.address(call.x), call.address(call.filter), call.address(call.y)};
  const std::array<void*, 1> workspace{workspace_.buffer.get()};
  const Descriptor operands = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                  .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kConvOperandIds)
                                  .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
                                  .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace)
                                  .finalize("take a convolution's operands");
  const std::pair key(call.pass, call.shape);
  if (!plans_.contains(key)) plans_.emplace(key, fastest_plan(call, operands));
  return [handle = handle_.get(), plan = plans_.at(key), operands] {
    check(cudnnBackendExecute(handle, plan.get(), operands.get()), "run a convolution");
  };
}

Descriptor Cudnn::fastest_plan(const kernels::Convolution& call, const Descriptor& operands) const {
  constexpr size_t kCandidates = 10;
  const EngineRequest request{.handle = handle_.get(),
                              .workspace_bytes = workspace_.bytes,
                              .tf32 = options_.tf32,
                              .deterministic = options_.deterministic,
                              .limit = kCandidates};
  std::optional<Descriptor> best;
  float best_time = 0;
  for (const Descriptor& plan : plan_convolution(call.pass, call.shape, request)) {
    const std::optional<float> time = milliseconds(plan, operands);
    if (!time || (best && *time >= best_time)) continue;
    best = plan;
    best_time = *time;
    // Timing varies from run to run, and with it the choice of engine and the rounding.
    if (options_.deterministic) break;
  }
  require(best.has_value(), "none of the engines that cuDNN offered could run");
  return *best;
}

std::optional<float> Cudnn::milliseconds(const Descriptor& plan, const Descriptor& operands) const {
  constexpr int kRuns = 3;
  const auto run = [&] { return cudnnBackendExecute(handle_.get(), plan.get(), operands.get()); };
  if (run() != CUDNN_STATUS_SUCCESS) {  // This run also loads the engine's kernels.
    cudaGetLastError();                 // Or the next launch would be blamed for it.
    return std::nullopt;
  }
  const OwnedEvent start = make_event(cudaEventDefault);
  const OwnedEvent stop = make_event(cudaEventDefault);
  check(cudaEventRecord(start.get(), stream_), "record an event");
  for (int i = 0; i < kRuns; ++i) check(run(), "run a convolution");
  check(cudaEventRecord(stop.get(), stream_), "record an event");
  check(cudaEventSynchronize(stop.get()), "time a convolution");
  float time = 0;
  check(cudaEventElapsedTime(&time, start.get(), stop.get()), "time a convolution");
  return time / kRuns;
}

}  // namespace kiln::cuda
