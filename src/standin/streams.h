#pragma once

#include <driver_types.h>

#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "standin/handles.h"
#include "standin/scheduler.h"

namespace kiln::standin {

/// Nodes in the order of their capture. `Node::after` holds indices into it.
using Graph = std::vector<Node>;

struct Capture {
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  Graph graph;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusActive;
};

/// A point in the order of work: after these tasks or, in a capture, after these nodes of its graph.
struct Position {
  Tasks after;
  std::shared_ptr<Capture> capture;
};

struct Stream {
  int device;
  /// Whether it takes turns with the legacy default stream.
  bool blocking;
  uint64_t lane = ++last_handle;
  Position queued;
  Position captured;

  bool capturing() const { return captured.capture != nullptr; }
  Position& position() { return capturing() ? captured : queued; }
};

/// The current device of the calling thread.
inline thread_local int current_device = 0;

/// Turns the order of calls on streams into dependencies, for the scheduler or for a captured graph.
class Streams {
 public:
  Streams(const Memory& memory, Scheduler& scheduler) : memory_(memory), scheduler_(scheduler) {}

  cudaStream_t create(bool blocking);
  void destroy(cudaStream_t handle);
  /// Null is the current device's legacy default stream.
  Stream& operator[](cudaStream_t handle);

  /// Returns the position just after `work`.
  Position enqueue(cudaStream_t handle, Work work);
  /// Returns the position after the graph, which itself follows `previous`.
  Tasks enqueue(cudaStream_t handle, const Graph& graph, const Tasks& previous);
  void wait(cudaStream_t handle, const Position& position);
  /// What the host must wait for to see the stream idle.
  Tasks tail(cudaStream_t handle);

  void begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode);
  Graph end_capture(cudaStream_t handle);
  /// Refuses a call that a graph could not replay, if a capture's mode forbids those to this thread.
  void forbid_in_capture();
  /// Refuses if any stream of the current device is capturing, whatever the mode and the thread.
  void forbid_in_any_capture();

 private:
  Tasks predecessors(Stream& stream);
  bool is_legacy(const Stream& stream) const;

  const Memory& memory_;
  Scheduler& scheduler_;
  Handles<cudaStream_t, Stream, cudaErrorInvalidResourceHandle> streams_{"stream"};
  std::map<int, Stream> legacy_streams_;
};

/// Refuses a call, and spoils the capture that it disturbed.
[[noreturn]] void invalidate(Capture& capture, cudaError_t status, const char* why);

}  // namespace kiln::standin
