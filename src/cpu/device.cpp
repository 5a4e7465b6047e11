#include "cpu/device.h"

#include <fmt/core.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>
#include <thread>

#include "cpu/convolution.h"
#include "cpu/custom.h"
#include "cpu/onednn.h"
#include "cpu/products.h"

namespace kiln::cpu {
namespace {

class PassedFence : public Fence {
 public:
  void record() override {}
  void wait() override {}
};

class ClockTimestamp : public Timestamp {
 public:
  void record(Stream) override { time_ = std::chrono::steady_clock::now(); }

  double seconds_since(const Timestamp& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const ClockTimestamp&>(earlier).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

// OpenMP counts the cores that this rank may use, but not the ranks that share them.
int default_threads(const Cluster& cluster) {
  static const int allowed = omp_get_max_threads();
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / cluster.local_size(), 1, allowed);
}

// With AVX2 a Gram tail wins on 64 channels and loses on 128, and these prices draw that line. Nothing has
// been timed where oneDNN multiplies in bf16, which kiln's own products do not.
Prices prices() {
  constexpr double kBytesPerFlop = 0.3;
  const bool widens = compute_type(DType::bf16) == DType::fp32;
  return {.bytes_per_half_flop = widens ? kBytesPerFlop / 2 : std::numeric_limits<double>::infinity(),
          .bytes_per_single_flop = kBytesPerFlop,
          .bytes_per_exact_flop = kBytesPerFlop,
          .bytes_per_launch = 500e3,
          .needs_own_products = true};
}

class CpuDevice : public Device {
 public:
  CpuDevice(const DeviceOptions& options, Cluster& cluster)
      : cluster_(cluster), threads_(options.threads > 0 ? options.threads : default_threads(cluster)) {
    omp_set_num_threads(threads_);
    implement<kernels::Convolution>([this](const kernels::Convolution& call, Stream) {
      // MPI moves a bucket along only while it is being called, and backward is mostly convolutions.
      return [this, convolve = prepare_convolution(call, workspace_)] {
        convolve();
        cluster_.advance_sums();
      };
    });
    implement<kernels::MatMul>(
        [this](const kernels::MatMul& call, Stream) { return prepare_matmul(call, workspace_); });
    const auto product = [this](const auto& call, Stream) { return prepare_product(call, workspace_); };
    implement<kernels::ProductAffine>(product);
    implement<kernels::ProductSums>(product);
    implement<CustomKernel>([](const CustomKernel& kernel, Stream) { return [kernel] { run(kernel); }; });
    implement<kernels::Fill>([](const kernels::Fill& call, Stream) {
      return [call] { std::memset(call.data, call.byte, call.bytes); };
    });
    implement<kernels::AllReduce>([this](const kernels::AllReduce& call, Stream) {
      return [this, call] {
        if (call.factor != 1)
          std::for_each_n(static_cast<float*>(call.data), call.count, [&](float& x) { x *= call.factor; });
        cluster_.start_sum(call.data, call.count, call.dtype);
      };
    });
  }

  std::string_view kind() const override { return "cpu"; }

  std::string description() const override {
    return fmt::format("CPU, {} thread{}, oneDNN {}", threads_, threads_ == 1 ? "" : "s", onednn_version());
  }

  Target target() const override {
    return {.conv_epilogue = true,
            .repeated_share = 1.0F / 16,
            .prices = prices(),
            .runs_product = runs_product,
            .prefers_product = prefers_product,
            .prefers_depthwise = [](const kernels::DepthwiseProblem&) { return true; }};
  }

  double flops_done(const KernelCall& call) const override {
    if (const auto* convolution = call.as<kernels::Convolution>()) return cpu::flops_done(*convolution);
    const auto* product = call.as<kernels::MatMul>();
    return product != nullptr ? cpu::flops_done(*product) : call.flops();
  }

  size_t free_bytes() const override { return available_host_bytes() / cluster_.local_size(); }
  size_t cache_bytes() const override { return host_cache_bytes(threads_); }
  Buffer allocate(size_t bytes, Memory) override { return allocate_host(bytes); }
  void copy(void* to, const void* from, size_t bytes, Stream) override { std::memcpy(to, from, bytes); }

  void order(Stream before, Stream) override {
    if (before == Stream::comm) cluster_.finish_sums();
  }

  std::unique_ptr<Fence> make_fence() override { return std::make_unique<PassedFence>(); }
  std::unique_ptr<Timestamp> make_timestamp() override { return std::make_unique<ClockTimestamp>(); }
  void synchronize() override { cluster_.finish_sums(); }

 private:
  Launch prepare_hand_written(const KernelCall& call, Stream) const override {
    return [call] { call.run_on_cpu(); };
  }

  Cluster& cluster_;
  int threads_;
  Workspace workspace_;
};

}  // namespace

std::unique_ptr<Device> open_device(const DeviceOptions& options, Cluster& cluster) {
  return std::make_unique<CpuDevice>(options, cluster);
}

}  // namespace kiln::cpu
