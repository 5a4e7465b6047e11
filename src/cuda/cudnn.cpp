#include "cuda/conv_graph.h"
#include "cuda/libraries.h"

namespace kiln::cuda {

Cudnn::Cudnn(cudaStream_t stream, Workspace workspace, const DeviceOptions& options)
    : stream_(stream), workspace_(std::move(workspace)), options_(options) {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "start");
  handle_.reset(handle);
  check(cudnnSetStream(handle, stream), "take a stream");
}

EngineRequest Cudnn::request(size_t limit) const {
  return {.handle = handle_.get(),
          .workspace_bytes = workspace_.bytes,
          .tf32 = options_.tf32,
          .deterministic = options_.deterministic,
          .limit = limit};
}

Launch Cudnn::bind(const kernels::FusedConvolution& call, const Descriptor& plan, cudaStream_t stream) const {
  Launch run = [handle = handle_.get(), plan, operands = variant_pack(call, workspace_.buffer.get())] {
    check(cudnnBackendExecute(handle, plan.get(), operands.get()), "run a convolution");
  };
  if (stream == stream_) return run;
  return [handle = handle_.get(), run, stream, usual = stream_] {
    check(cudnnSetStream(handle, stream), "take a stream");
    run();
    check(cudnnSetStream(handle, usual), "take a stream");
  };
}

}  // namespace kiln::cuda
