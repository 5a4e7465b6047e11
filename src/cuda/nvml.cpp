#include "cuda/nvml.h"

#include <dlfcn.h>

namespace kiln::cuda {

template <class... Args>
bool Nvml::call(const char* function, Args... args) const {
  void* address = library_ != nullptr ? dlsym(library_, function) : nullptr;
  return address != nullptr && reinterpret_cast<int (*)(Args...)>(address)(args...) == 0;
}

Nvml::Nvml(const std::string& bus_id)
    : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW)), started_(call("nvmlInit_v2")) {
  if (started_ && !call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &card_)) card_ = nullptr;
}

Nvml::~Nvml() {
  if (started_) call("nvmlShutdown");
  if (library_ != nullptr) dlclose(library_);
}

std::optional<DeviceUsage> Nvml::usage() const {
  // nvmlUtilization_t and nvmlMemory_t. The toolkit need not have their header.
  struct {
    unsigned gpu, memory;
  } percent{};
  struct {
    uint64_t total, free, used;
  } bytes{};
  const bool known = card_ != nullptr && call("nvmlDeviceGetUtilizationRates", card_, &percent) &&
                     call("nvmlDeviceGetMemoryInfo", card_, &bytes);
  return known ? std::optional(DeviceUsage{static_cast<double>(percent.gpu), bytes.used}) : std::nullopt;
}

std::string Nvml::throttling() const {
  // The other bits are for idleness, and for clocks that someone has set.
  constexpr std::pair<uint64_t, const char*> kReasons[] = {
      {0x20 | 0x40, "heat"}, {0x4 | 0x80, "power cap"}, {0x8, "hardware slowdown"}};
  uint64_t bits = 0;
  if (card_ == nullptr || !call("nvmlDeviceGetCurrentClocksThrottleReasons", card_, &bits)) return "";
  for (const auto& [mask, reason] : kReasons) {
    if ((bits & mask) != 0) return reason;
  }
  return "";
}

}  // namespace kiln::cuda
