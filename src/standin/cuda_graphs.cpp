// The CUDA runtime: capturing and replaying graphs.
#include "standin/runtime.h"

using namespace kiln::standin;

namespace {

struct Executable {
  Graph graph;
  /// Launches of one executable never overlap, even on different streams.
  Tasks latest_launch;
};

auto& graphs = *new Handles<cudaGraph_t, Graph, cudaErrorInvalidValue>("graph");
auto& executables = *new Handles<cudaGraphExec_t, Executable, cudaErrorInvalidValue>("executable graph");

}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return cuda_call(__func__, [&](Runtime& runtime) { runtime.streams.begin_capture(stream, mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  return cuda_call(__func__, [&](Runtime& runtime) {
    *graph = graphs.add(runtime.streams.end_capture(stream));
    ++runtime.counters.live_graphs;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    const auto& capture = runtime.streams[stream].captured.capture;
    *status = capture ? capture->status : cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return cuda_call(__func__, [&](Runtime&) { *executable = executables.add({graphs[graph]}); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    Executable& executable = executables[handle];
    executable.latest_launch = runtime.streams.enqueue(stream, executable.graph, executable.latest_launch);
    ++runtime.counters.graph_launches;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    graphs.remove(graph);
    --runtime.counters.live_graphs;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cuda_call(__func__, [&](Runtime&) { executables.remove(executable); });
}
