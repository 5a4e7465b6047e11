#include "cuda/select.h"

#include <array>
#include <map>

#include "base/check.h"
#include "base/host.h"
#include "cuda/check.h"
#include "cuda/device.h"

namespace kiln::cuda {

std::optional<std::string> why_unavailable() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return std::nullopt;
  cudaGetLastError();
  // A missing driver and an old one give the same status.
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format(
        "the NVIDIA driver is too old: it supports CUDA {}.{}, and kiln was built for CUDA {}; update it",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice)
    return "no GPU is visible; see CUDA_VISIBLE_DEVICES";
  return fmt::format("CUDA cannot start: {}", cudaGetErrorString(status));
}

cudaDeviceProp select_card(Cluster& cluster) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "count the GPUs");
  // A launcher may show each rank only its own card, so the count alone cannot tell that there are too few.
  const int index = cluster.local_rank() % count;
  std::array<char, 32> bus{};
  check(cudaDeviceGetPCIBusId(bus.data(), bus.size(), index), "identify a GPU");
  std::map<std::string, int> users;
  int rank = 0;
  for (const std::string& card : cluster.gather(fmt::format("{} of host {}", bus.data(), host_name()))) {
    const auto [first, is_new] = users.emplace(card, rank);
    require(is_new,
            "there are more ranks than GPUs: ranks {} and {} would share GPU {}; start one rank for each GPU",
            first->second, rank, card);
    ++rank;
  }
  check(cudaSetDevice(index), "select a GPU");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe a GPU");
  return properties;
}

}  // namespace kiln::cuda
