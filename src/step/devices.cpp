#include "step/devices.h"

#include <algorithm>
#include <optional>

#include "base/check.h"
#include "base/console.h"
#include "base/host.h"

#ifdef KILN_CPU
#include "cpu/device.h"
#include "cpu/onednn.h"
#endif
#ifdef KILN_CUDA
#include "cuda/device.h"
#include "cuda/versions.h"
#endif

namespace kiln {
namespace {

// Empty if this rank has a GPU.
std::string why_no_gpu() {
#ifdef KILN_CUDA
  return cuda::why_unavailable().value_or("");
#else
  return "this kiln was built without CUDA";
#endif
}

}  // namespace

std::unique_ptr<Device> open_device(std::string_view kind, [[maybe_unused]] const DeviceOptions& options,
                                    Cluster& cluster) {
  require(kind == "auto" || kind == "cuda" || kind == "cpu", "the device is auto, cuda or cpu, not '{}'",
          kind);
  if (kind != "cpu") {
    const std::string own = why_no_gpu();
    const std::vector<std::string> reasons = cluster.gather(
        own.empty() || cluster.size() == 1 ? own : fmt::format("{} (host {})", own, host_name()));
    const auto lacking =
        std::ranges::find_if(reasons, [](const std::string& reason) { return !reason.empty(); });
#ifdef KILN_CUDA
    if (lacking == reasons.end()) return cuda::open_device(options, cluster);
#endif
    require(kind == "auto", "--device cuda: {}", *lacking);
    // Hours on the CPU because one node lost its driver would be a worse surprise than an error.
    require(std::ranges::count(reasons, "") == 0, "only some ranks have a GPU: {}", *lacking);
    console::info("Using the CPU: {}", *lacking);
  }
#ifdef KILN_CPU
  return cpu::open_device(options, cluster);
#else
  fail("this kiln was built without its CPU back end (KILN_CPU=OFF), so it needs a GPU");
#endif
}

std::string where_it_ran(const Device& device) {
  if (device.kind() != "cuda") return "on the CPU, so no CUDA code ran";
  return device.is_emulated() ? "on the emulator" : "on the GPU";
}

std::optional<std::string> library_versions([[maybe_unused]] std::string_view kind) {
#ifdef KILN_CUDA
  if (kind == "cuda") return cuda::library_versions();
#endif
#ifdef KILN_CPU
  if (kind == "cpu") return "oneDNN " + cpu::onednn_version();
#endif
  return std::nullopt;
}

}  // namespace kiln
