// The CUDA runtime: streams and events.
#include "standin/runtime.h"

using namespace kiln::standin;

namespace {

struct Event {
  int device;
  bool timed;
  /// Of the latest record. Earlier waits keep the position that they saw.
  Position position;
  std::shared_ptr<double> microseconds;
};

auto& events = *new Handles<cudaEvent_t, Event, cudaErrorInvalidResourceHandle>("event");

/// What the host must wait for to see the event complete.
const Tasks& tasks_before(cudaEvent_t handle) {
  const Position& position = events[handle].position;
  if (position.capture) {
    invalidate(*position.capture, cudaErrorCapturedEvent, "the event was last recorded in a capture");
  }
  return position.after;
}

void query(Runtime& runtime, const Tasks& goal) {
  runtime.streams.forbid_in_capture();
  ++runtime.counters.queries;
  if (!runtime.scheduler.poll(goal)) decline(cudaErrorNotReady, "work is still queued");
}

}  // namespace

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return cuda_call(__func__, [&](Runtime&) {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    expect(flags <= cudaStreamNonBlocking, cudaErrorInvalidValue, "unknown flags {:#x}", flags);
    *stream = runtime.streams.create(/*blocking=*/flags == cudaStreamDefault);
  });
}

// A priority is a hint, and promises no order.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return cuda_call(__func__, [&](Runtime& runtime) { runtime.streams.destroy(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return cuda_call(__func__, [&](Runtime& runtime) { runtime.synchronize(runtime.streams.tail(stream)); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return cuda_call(__func__, [&](Runtime& runtime) { query(runtime, runtime.streams.tail(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    expect(flags == cudaEventWaitDefault, cudaErrorNotSupported, "external events are not modelled");
    if (runtime.count(&Counters::stream_waits, &Faults::drop_wait)) return;
    runtime.streams.wait(stream, events[event].position);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return cuda_call(__func__, [&](Runtime&) {
    *event = events.add({.device = current_device, .timed = (flags & cudaEventDisableTiming) == 0});
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return cuda_call(__func__, [&](Runtime&) { events.remove(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    Event& event = events[handle];
    runtime.require_stream_on(event.device, stream);
    if (runtime.streams[stream].capturing()) {
      event.position = runtime.streams[stream].captured;  // An edge of the graph, and not a node.
      return;
    }
    event.microseconds = std::make_shared<double>();
    const auto stamp = [&runtime, time = event.microseconds] { *time = runtime.scheduler.microseconds(); };
    event.position = runtime.streams.enqueue(stream, {.name = "an event", .run = stamp, .microseconds = 0.5});
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return cuda_call(__func__, [&](Runtime& runtime) { runtime.synchronize(tasks_before(event)); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return cuda_call(__func__, [&](Runtime& runtime) { query(runtime, tasks_before(event)); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    for (cudaEvent_t event : {start, end}) {
      const Tasks& before = tasks_before(event);
      expect(events[event].timed && events[event].microseconds != nullptr, cudaErrorInvalidResourceHandle,
             "an event has timing disabled, or was never recorded");
      if (!runtime.scheduler.done(before)) decline(cudaErrorNotReady, "an event has not completed");
    }
    *milliseconds = static_cast<float>((*events[end].microseconds - *events[start].microseconds) / 1000);
  });
}
