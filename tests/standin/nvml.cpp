// libnvidia-ml.so.1, for a host whose first card is 87% busy, holds 12 GB and is at its power cap.
#include <cstdint>
#include <string_view>

namespace {

constexpr int kUninitialized = 1;
constexpr int kInvalidArgument = 2;
constexpr int kNotFound = 6;

bool started = false;
int card = 0;

}  // namespace

extern "C" {

int nvmlInit_v2() {
  started = true;
  return 0;
}

int nvmlShutdown() {
  started = false;
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, void** handle) {
  if (!started) return kUninitialized;
  *handle = &card;
  return std::string_view(bus_id) == "00000000:01:00.0" ? 0 : kNotFound;
}

int nvmlDeviceGetUtilizationRates(void* handle, unsigned* percent) {
  percent[0] = 87;
  percent[1] = 40;  // Of the memory's time.
  return started && handle == &card ? 0 : kInvalidArgument;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void* handle, uint64_t* reasons) {
  *reasons = 0x1 | 0x4;  // Idle too, as a card is between samples.
  return started && handle == &card ? 0 : kInvalidArgument;
}

int nvmlDeviceGetMemoryInfo(void* handle, uint64_t* bytes) {
  bytes[0] = 80'000'000'000;  // Total, free and used.
  bytes[1] = 68'000'000'000;
  bytes[2] = 12'000'000'000;
  return started && handle == &card ? 0 : kInvalidArgument;
}
}
