#include "standin/streams.h"

#include <algorithm>
#include <utility>

namespace kiln::standin {
namespace {

void append(Tasks& tasks, const Tasks& more) {
  for (const TaskId id : more) {
    if (std::ranges::find(tasks, id) == tasks.end()) tasks.push_back(id);
  }
}

void require_valid(const Capture& capture) {
  if (capture.status == cudaStreamCaptureStatusInvalidated) {
    decline(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture");
  }
}

/// Whether every node of `graph` is, or comes before, one of `last`.
bool all_lead_to(const Graph& graph, const Tasks& last) {
  std::vector<bool> reached(graph.size());
  for (const TaskId index : last) reached[index] = true;
  for (size_t index = graph.size(); index-- > 0;) {
    if (!reached[index]) return false;
    for (const TaskId earlier : graph[index].after) reached[earlier] = true;
  }
  return true;
}

}  // namespace

void invalidate(Capture& capture, cudaError_t status, const char* why) {
  if (capture.status == cudaStreamCaptureStatusActive) capture.status = cudaStreamCaptureStatusInvalidated;
  refuse(status, "{}", why);
}

cudaStream_t Streams::create(bool blocking) {
  return streams_.add({.device = current_device, .blocking = blocking});
}

void Streams::destroy(cudaStream_t handle) { streams_.remove(handle); }

Stream& Streams::operator[](cudaStream_t handle) {
  if (handle != nullptr && handle != cudaStreamLegacy) return streams_[handle];
  return legacy_streams_.try_emplace(current_device, Stream{.device = current_device}).first->second;
}

bool Streams::is_legacy(const Stream& stream) const {
  const auto legacy = legacy_streams_.find(stream.device);
  return legacy != legacy_streams_.end() && &legacy->second == &stream;
}

/// What the next work on a stream must follow, outside capture.
Tasks Streams::predecessors(Stream& stream) {
  Tasks after = stream.queued.after;
  if (is_legacy(stream)) {
    for (const auto& [handle, other] : streams_) {
      if (!other->blocking || other->device != stream.device) continue;
      if (other->capturing()) {
        invalidate(*other->captured.capture, cudaErrorStreamCaptureImplicit,
                   "the default stream is used while a blocking stream is in capture");
      }
      append(after, other->queued.after);
    }
  } else if (stream.blocking && legacy_streams_.contains(stream.device)) {
    append(after, legacy_streams_.at(stream.device).queued.after);
  }
  return after;
}

Position Streams::enqueue(cudaStream_t handle, Work work) {
  Stream& stream = (*this)[handle];
  for (const Operand& operand : work.operands) memory_.check(operand, stream.device);
  Node node{std::make_shared<const Work>(std::move(work)), stream.device, stream.lane};
  if (stream.capturing()) {
    Capture& capture = *stream.captured.capture;
    require_valid(capture);
    node.after = std::exchange(stream.captured.after, {capture.graph.size()});
    capture.graph.push_back(std::move(node));
  } else {
    node.after = predecessors(stream);
    stream.queued.after = {scheduler_.add(std::move(node))};
  }
  return stream.position();
}

Tasks Streams::enqueue(cudaStream_t handle, const Graph& graph, const Tasks& previous) {
  Stream& stream = (*this)[handle];
  Tasks start = tail(handle);
  append(start, previous);

  Tasks tasks;
  for (Node node : graph) {
    for (TaskId& earlier : node.after) earlier = tasks[earlier];
    if (node.after.empty()) node.after = start;
    tasks.push_back(scheduler_.add(std::move(node)));
  }
  append(tasks, start);
  const auto end = std::make_shared<const Work>(Work{.name = "the end of a graph"});
  return stream.queued.after = {scheduler_.add({end, stream.device, stream.lane, tasks})};
}

void Streams::wait(cudaStream_t handle, const Position& position) {
  Stream& stream = (*this)[handle];
  if (position.capture) {
    Capture& capture = *position.capture;
    expect(capture.status != cudaStreamCaptureStatusNone, cudaErrorCapturedEvent,
           "the event was last recorded in a capture that has ended");
    if (is_legacy(stream)) {
      invalidate(capture, cudaErrorStreamCaptureImplicit, "the default stream cannot join a capture");
    }
    if (!stream.capturing()) stream.captured.capture = position.capture;
    if (stream.captured.capture != position.capture) {
      invalidate(*stream.captured.capture, cudaErrorStreamCaptureMerge,
                 "the event belongs to another capture");
    }
  } else if (stream.capturing() && !position.after.empty()) {
    invalidate(*stream.captured.capture, cudaErrorStreamCaptureIsolation,
               "a stream in capture waits for an event that was recorded outside it");
  }
  append(stream.position().after, position.after);
}

Tasks Streams::tail(cudaStream_t handle) {
  Stream& stream = (*this)[handle];
  if (stream.capturing()) {
    invalidate(*stream.captured.capture, cudaErrorStreamCaptureUnsupported, "the stream is in capture");
  }
  return predecessors(stream);
}

void Streams::begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  Stream& stream = (*this)[handle];
  expect(!is_legacy(stream), cudaErrorStreamCaptureUnsupported, "the default stream cannot be captured");
  expect(!stream.capturing(), cudaErrorIllegalState, "the stream is already in capture");
  stream.captured.capture = std::make_shared<Capture>(Capture{handle, mode, std::this_thread::get_id()});
}

Graph Streams::end_capture(cudaStream_t handle) {
  const Position end = (*this)[handle].captured;
  expect(end.capture != nullptr, cudaErrorIllegalState, "the stream is not in capture");
  Capture& capture = *end.capture;
  if (capture.origin != handle) {
    invalidate(capture, cudaErrorStreamCaptureUnmatched, "the capture began on another stream");
  }
  expect(capture.mode == cudaStreamCaptureModeRelaxed || capture.thread == std::this_thread::get_id(),
         cudaErrorStreamCaptureWrongThread, "the capture began on another thread");

  for (const auto& [other_handle, stream] : streams_) {
    if (stream->captured.capture == end.capture) stream->captured = {};
  }
  // Events keep the capture alive, and must find it ended even if it failed.
  const Capture ended = std::exchange(capture, {.status = cudaStreamCaptureStatusNone});
  require_valid(ended);
  expect(all_lead_to(ended.graph, end.after), cudaErrorStreamCaptureUnjoined,
         "a stream that was forked in the capture has not been joined back");
  return ended.graph;
}

void Streams::forbid_in_capture() {
  for (const auto& [handle, stream] : streams_) {
    if (!stream->capturing()) continue;
    Capture& capture = *stream->captured.capture;
    const bool own = capture.thread == std::this_thread::get_id();
    if (capture.mode == cudaStreamCaptureModeGlobal ||
        (capture.mode == cudaStreamCaptureModeThreadLocal && own)) {
      invalidate(capture, cudaErrorStreamCaptureUnsupported, "not permitted while a stream is in capture");
    }
  }
}

void Streams::forbid_in_any_capture() {
  for (const auto& [handle, stream] : streams_) {
    if (stream->capturing() && stream->device == current_device) {
      invalidate(*stream->captured.capture, cudaErrorStreamCaptureUnsupported,
                 "not permitted while a stream is in capture");
    }
  }
}

}  // namespace kiln::standin
