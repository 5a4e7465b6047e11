#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/check.h"
#include "standin/control.h"

namespace kiln::standin {

using Floats = std::vector<float>;

/// For the calls that set a scene. Success is zero in all of NVIDIA's libraries.
inline void ok(int status, int line = __builtin_LINE()) {
  require(status == 0, "the call on line {} returned {}", line, status);
}

/// Memory, streams and events last until the next reset.
template <class T = float>
T* on_device(size_t count) {
  T* data = nullptr;
  ok(cudaMalloc(&data, count * sizeof(T)));
  return data;
}

inline float* pinned(size_t count) {
  float* data = nullptr;
  ok(cudaHostAlloc(&data, count * sizeof(float), cudaHostAllocDefault));
  return data;
}

template <class T = float>
T* upload(const std::vector<T>& values) {
  T* data = on_device<T>(values.size());
  ok(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
  ok(cudaStreamSynchronize(nullptr));
  return data;
}

template <class T>
std::vector<T> download(const T* data, size_t count) {
  std::vector<T> values(count);
  ok(cudaDeviceSynchronize());
  ok(cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDefault));
  return values;
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaEvent_t record(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  ok(cudaEventCreate(&event));
  ok(cudaEventRecord(event, stream));
  return event;
}

inline cudaGraphExec_t capture(cudaStream_t stream, const std::function<void()>& calls) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  calls();
  ok(cudaStreamEndCapture(stream, &graph));
  ok(cudaGraphInstantiate(&executable, graph));
  ok(cudaGraphDestroy(graph));
  return executable;
}

inline constexpr int kSeeds = 32;

/// Runs `is_right` on a fresh runtime for each seed, and counts the times that it says no.
inline int wrong_runs(const std::function<bool()>& is_right) {
  int wrong = 0;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    reset({.seed = seed});
    wrong += is_right() ? 0 : 1;
  }
  return wrong;
}

inline ::testing::AssertionResult reported(std::string_view part) {
  for (const std::string& violation : violations()) {
    if (violation.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "no violation mentions '" << part << "'";
}

class Fresh : public ::testing::Test {
 protected:
  Fresh() { reset({}); }
};

}  // namespace kiln::standin
