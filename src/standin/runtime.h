// The state that the four libraries share, and the frame around each of their entry points.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <vector>

#include "standin/control.h"
#include "standin/handles.h"
#include "standin/memory.h"
#include "standin/refusal.h"
#include "standin/scheduler.h"
#include "standin/streams.h"

namespace kiln::standin {

struct Runtime {
  explicit Runtime(const Settings& settings) : settings(settings), scheduler(memory, settings.seed) {}

  /// Refuses unless there is a driver, a device, and no earlier fault on it.
  void require_device() const;
  /// Counts an occurrence, and returns whether `fault` strikes it.
  bool count(int64_t Counters::*counter, Occurrence Faults::*fault);
  /// Blocks the host.
  void synchronize(const Tasks& goal);
  /// Refuses a stream that is not on `device`, where work for that device is about to be queued.
  void require_stream_on(int device, cudaStream_t stream);

  Settings settings;
  Counters counters;
  Counters counters_at_planting;
  std::vector<std::string> violations;
  bool cudnn_is_loaded = false;
  Memory memory;
  Scheduler scheduler;
  Streams streams{memory, scheduler};
};

/// Held throughout every call. Queued work runs inside the calls that wait for it.
inline std::mutex runtime_mutex;

/// Needs the mutex.
Runtime& runtime();
void restart_runtime(const Settings& settings);

/// The description of the calling thread's latest refusal, from any of the libraries.
inline thread_local std::string last_refusal;
void note_refusal(const char* function, const std::string& why, bool violation);

/// Runs the body of an entry point. `cuda_failure` is what a library makes of an error in the runtime.
template <class Status, class Body>
Status serve(const char* function, Status cuda_failure, const Body& body) {
  const std::scoped_lock lock(runtime_mutex);
  try {
    try {
      body(runtime());
      return Status{};  // Success is zero in all four.
    } catch (const Refusal<cudaError_t>& refusal) {
      if constexpr (std::is_same_v<Status, cudaError_t>) throw;
      throw Refusal<Status>{cuda_failure, refusal.why, refusal.violation};
    }
  } catch (const Refusal<Status>& refusal) {
    note_refusal(function, refusal.why, refusal.violation);
    return refusal.status;
  }
}

/// What cudaGetLastError will return.
inline thread_local cudaError_t last_cuda_error = cudaSuccess;

/// Runs the body of a CUDA runtime function that needs a working device.
template <class Body>
cudaError_t cuda_call(const char* function, const Body& body) {
  const cudaError_t status = serve(function, cudaErrorUnknown, [&](Runtime& runtime) {
    runtime.require_device();
    body(runtime);
  });
  if (status != cudaSuccess && status != cudaErrorNotReady) last_cuda_error = status;
  return status;
}

}  // namespace kiln::standin
