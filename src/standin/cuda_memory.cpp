// The CUDA runtime: allocating, copying and filling memory.
#include <cstring>

#include "standin/runtime.h"

using namespace kiln::standin;

namespace {

size_t free_bytes(const Runtime& runtime) {
  return runtime.settings.machine.memory_bytes - runtime.memory.bytes_in_use(current_device);
}

void* allocate(Runtime& runtime, size_t bytes, Place place) {
  runtime.streams.forbid_in_capture();
  if (bytes == 0) return nullptr;
  if (place != kPinned && bytes > free_bytes(runtime))
    decline(cudaErrorMemoryAllocation, "the device is full");
  ++runtime.counters.allocations;
  return runtime.memory.allocate(bytes, place);
}

void release(Runtime& runtime, void* data, bool pinned) {
  if (data == nullptr) return;
  runtime.synchronize(runtime.scheduler.unfinished());
  runtime.memory.free(data, pinned);
  ++runtime.counters.frees;
}

double microseconds_to_move(size_t bytes) { return 2 + static_cast<double>(bytes) / 1e6; }

void check_direction(cudaMemcpyKind kind, Place to, Place from) {
  const cudaMemcpyKind actual = from >= 0 ? (to >= 0 ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost)
                                          : (to >= 0 ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost);
  expect(kind == cudaMemcpyDefault || kind == actual, cudaErrorInvalidValue,
         "the direction does not match the pointers");
}

void copy(Runtime& runtime, void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
          cudaStream_t stream) {
  if (bytes == 0) return;
  expect(to != nullptr && from != nullptr, cudaErrorInvalidValue, "a pointer is null");
  const Place target = runtime.memory.place_of(to);
  const Place source = runtime.memory.place_of(from);
  check_direction(kind, target, source);
  const Operand written{"the destination", to, bytes};
  const Operand read{"the source", from, bytes};
  expect(!written.overlaps(read), cudaErrorInvalidValue, "the source and the destination overlap");

  Work work{.name = "a copy",
            .run = [=] { std::memcpy(to, from, bytes); },
            .microseconds = microseconds_to_move(bytes)};
  if (target != kPageable) work.operands.push_back(written);
  if (source != kPageable) work.operands.push_back(read);
  if (target != kPageable && source != kPageable) {
    runtime.streams.enqueue(stream, std::move(work));
    return;
  }

  if (const auto& capture = runtime.streams[stream].captured.capture) {
    invalidate(*capture, cudaErrorStreamCaptureUnsupported, "pageable memory is copied in a capture");
  }
  if (target == kPageable) {
    runtime.synchronize(runtime.streams.enqueue(stream, std::move(work)).after);
    return;
  }
  // The driver stages pageable data before it returns, and may block to do so. It arrives later.
  ++runtime.counters.synchronizations;
  work.run = [to, staged = std::string(static_cast<const char*>(from), bytes)] {
    staged.copy(static_cast<char*>(to), staged.size());
  };
  runtime.streams.enqueue(stream, std::move(work));
}

void fill(Runtime& runtime, void* data, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return;
  runtime.streams.enqueue(stream, {.name = "a memset",
                                   .operands = {{"the destination", data, bytes}},
                                   .run = [=] { std::memset(data, value, bytes); },
                                   .microseconds = microseconds_to_move(bytes)});
}

}  // namespace

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    *available = free_bytes(runtime);
    *total = runtime.settings.machine.memory_bytes;
  });
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  return cuda_call(__func__, [&](Runtime& runtime) { *data = allocate(runtime, bytes, current_device); });
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  return cuda_call(__func__, [&](Runtime& runtime) { *data = allocate(runtime, bytes, kPinned); });
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  return cudaHostAlloc(data, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFree(void* data) {
  return cuda_call(__func__, [&](Runtime& runtime) { release(runtime, data, /*pinned=*/false); });
}

cudaError_t cudaFreeHost(void* data) {
  return cuda_call(__func__, [&](Runtime& runtime) { release(runtime, data, /*pinned=*/true); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cuda_call(__func__, [&](Runtime& runtime) { copy(runtime, to, from, bytes, kind, stream); });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    copy(runtime, to, from, bytes, kind, nullptr);
    // Despite its name, it waits only where pinned memory is involved, or where `copy` has waited.
    if (runtime.memory.place_of(to) == kPinned || runtime.memory.place_of(from) == kPinned) {
      runtime.synchronize(runtime.streams.tail(nullptr));
    }
  });
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  return cuda_call(__func__, [&](Runtime& runtime) { fill(runtime, data, value, bytes, stream); });
}

cudaError_t cudaMemset(void* data, int value, size_t bytes) {
  return cuda_call(__func__, [&](Runtime& runtime) {
    fill(runtime, data, value, bytes, nullptr);
    if (runtime.memory.place_of(data) == kPinned) runtime.synchronize(runtime.streams.tail(nullptr));
  });
}
