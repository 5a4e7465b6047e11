#include "standin/runtime.h"

#include <csignal>
#include <utility>

#include "emulator/grid.h"

namespace kiln::standin {
namespace {

// Never destroyed at exit, because the program's own static objects may yet release what they hold.
Runtime* instance = nullptr;
struct sigaction previous_handler;

/// A kernel's bad access becomes an error on the device. The host's is fatal, as it is beside a real one.
void on_segmentation_fault(int, siginfo_t* signal, void*) {
  const Memory& memory = instance->memory;
  if (emulator::inside_kernel()) {
    emulator::trap(cudaErrorIllegalAddress, "illegal access " + memory.describe(signal->si_addr));
  }
  if (memory.place_of(signal->si_addr) != kPageable) {
    fmt::print(stderr, "stand-in: illegal access by the host, {}\n", memory.describe(signal->si_addr));
  }
  ::sigaction(SIGSEGV, &previous_handler, nullptr);  // The access is retried, and now goes there.
}

void catch_segmentation_faults() {
  struct sigaction action {};
  action.sa_sigaction = on_segmentation_fault;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;  // A trap leaves the handler without returning.
  ::sigaction(SIGSEGV, &action, &previous_handler);
}

}  // namespace

void Runtime::require_device() const {
  // Any driver of the runtime's major version will do.
  if (settings.machine.driver_version / 1000 < CUDART_VERSION / 1000) {
    decline(cudaErrorInsufficientDriver, "the driver is missing or too old");
  }
  if (settings.machine.devices == 0) decline(cudaErrorNoDevice, "there is no device");
  if (scheduler.fault() != cudaSuccess) decline(scheduler.fault(), "the device has faulted");
}

bool Runtime::count(int64_t Counters::*counter, Occurrence Faults::*fault) {
  const Occurrence occurrence = ++(counters.*counter) - counters_at_planting.*counter;
  return settings.faults.*fault == kAlways || settings.faults.*fault == occurrence;
}

void Runtime::synchronize(const Tasks& goal) {
  streams.forbid_in_capture();
  ++counters.synchronizations;
  scheduler.finish(goal);
}

void Runtime::require_stream_on(int device, cudaStream_t stream) {
  expect(streams[stream].device == device, cudaErrorInvalidResourceHandle,
         "work for device {} is sent to a stream of device {}", device, streams[stream].device);
}

Runtime& runtime() {
  if (instance == nullptr) restart_runtime(settings_from_environment());
  return *instance;
}

void restart_runtime(const Settings& settings) {
  if (instance == nullptr) catch_segmentation_faults();
  delete std::exchange(instance, new Runtime(settings));
  current_device = 0;
  last_cuda_error = cudaSuccess;
}

void note_refusal(const char* function, const std::string& why, bool violation) {
  last_refusal = fmt::format("{}: {}", function, why);
  if (!violation) return;
  runtime().violations.push_back(last_refusal);
  fmt::print(stderr, "stand-in: {}\n", last_refusal);
}

}  // namespace kiln::standin
