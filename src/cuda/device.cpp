#include "cuda/device.h"

#include <nvtx3/nvToolsExt.h>

#include <array>

#include "base/check.h"
#include "base/console.h"
#include "cuda/baselines.h"
#include "cuda/cards.h"
#include "cuda/collectives.h"
#include "cuda/nvml.h"
#include "cuda/race.h"
#include "cuda/select.h"
#include "cuda/tuner.h"
#include "kernels/pointwise.h"
#include "kiln/custom_kernel.h"

namespace kiln::cuda {
namespace {

constexpr size_t kCublasWorkspace = size_t{32} << 20;  // As NVIDIA advises for an H100.

DeviceOptions within_reach(DeviceOptions options, const cudaDeviceProp& card) {
  options.tf32 &= card.major >= 8;
  return options;
}

void require_gpu_code(bool present, std::string_view op) {
  require(present,
          "{} was compiled without nvcc; list its source in kiln_kernel_sources(), or use --device cpu", op);
}

// The legacy default stream cannot be captured, and would serialise with any blocking stream.
OwnedStream make_stream(bool urgent) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "report stream priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? highest : lowest),
        "create a stream");
  return OwnedStream(stream);
}

Buffer allocate_memory(size_t bytes, Memory memory) {
  const size_t size = align_up(std::max<size_t>(bytes, 1));
  const bool pinned = memory == Memory::pinned;
  void* address = nullptr;
  const cudaError_t status =
      pinned ? cudaHostAlloc(&address, size, cudaHostAllocDefault) : cudaMalloc(&address, size);
  check(status, fmt::format("allocate {} of {} memory", console::format_bytes(static_cast<double>(size)),
                            pinned ? "pinned" : "GPU")
                    .c_str());
  return {static_cast<std::byte*>(address), pinned ? cudaFreeHost : cudaFree};
}

// Polls, because a blocking wait would never return from a collective whose other rank is gone.
class EventFence : public Fence {
 public:
  EventFence(cudaStream_t stream, Cluster& cluster, const Collectives& collectives)
      : stream_(stream), cluster_(cluster), collectives_(collectives) {}

  void record() override { check(cudaEventRecord(event_.get(), stream_), "record an event"); }

  void wait() override {
    cudaError_t status = cudaSuccess;
    const auto done = [&] {
      status = cudaEventQuery(event_.get());
      collectives_.check_health();
      return status != cudaErrorNotReady;
    };
    cluster_.wait_until(std::cref(done), "the GPU's step and its NCCL allreduce");
    check(status, "finish a step");
    cudaGetLastError();  // Or a "not ready" could be blamed on the next launch.
  }

 private:
  cudaStream_t stream_;
  Cluster& cluster_;
  const Collectives& collectives_;
  OwnedEvent event_ = make_event();
};

class EventTimestamp : public Timestamp {
 public:
  explicit EventTimestamp(std::span<const OwnedStream> streams) : streams_(streams) {}

  void record(Stream stream) override {
    check(cudaEventRecord(event_.get(), streams_[static_cast<int>(stream)].get()), "record an event");
  }

  double seconds_since(const Timestamp& earlier) const override {
    cudaEvent_t start = static_cast<const EventTimestamp&>(earlier).event_.get();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, event_.get()), "time a launch");
    return milliseconds / 1e3;
  }

 private:
  std::span<const OwnedStream> streams_;
  OwnedEvent event_ = make_event(cudaEventDefault);
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const DeviceOptions& options, Cluster& cluster)
      : cluster_(cluster),
        properties_(select_card(cluster)),
        // Buckets get priority, or they would queue behind the backward pass that they should overlap.
        streams_{make_stream(false), make_stream(true), make_stream(false), make_stream(false)},
        options_(within_reach(options, properties_)),
        tuner_(std::make_unique<Tuner>(*this, cluster, properties_, handle(Stream::compute), options_)),
        race_(std::make_unique<Race>(*this, cluster, handle(Stream::compute), options_)),
        cublas_(*this, handle(Stream::compute), std::min(properties_.totalGlobalMem / 256, kCublasWorkspace),
                options_),
        collectives_(*this, cluster, handle(Stream::comm)) {
    implement_kernels();
  }

  std::string_view kind() const override { return "cuda"; }

  std::string description() const override {
    const size_t cudnn = cudnnGetVersion();
    int nccl = 0;
    check(ncclGetVersion(&nccl), "report its version");
    return fmt::format("{} (sm_{}{}, {}), cuDNN {}.{}, NCCL {}.{}", properties_.name, properties_.major,
                       properties_.minor,
                       console::format_bytes(static_cast<double>(properties_.totalGlobalMem)), cudnn / 10000,
                       cudnn / 100 % 100, nccl / 10000, nccl / 100 % 100);
  }

  Target target() const override {
    const auto has_won = [race = race_.get()](const auto& problem) { return race->has_won(problem); };
    return target_for(properties_.major, tuner_.get(), has_won, has_won);
  }

  // kiln's own kernels race the plain convolutions, whose engines must be chosen first.
  bool tune(const TuningLimits& limits) override {
    if (!tuner_->tune(limits)) return false;
    race_->run(limits);
    return true;
  }

  std::string describe_fused_engines() const override { return tuner_->describe_fused() + race_->describe(); }
  void connect(kernels::Traffic traffic) override { collectives_.connect(traffic); }

  DType usual_precision() const override { return cuda::usual_precision(properties_.major); }

  void require_precision(DType precision) const override {
    cuda::require_precision(precision, properties_.name, properties_.major, properties_.minor);
  }

  size_t free_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "report free memory");
    return free - std::min(free, reserved_bytes(total));
  }

  std::optional<DeviceUsage> usage() const override { return nvml_.usage(); }
  std::string throttling() const override { return nvml_.throttling(); }
  bool is_emulated() const override { return std::string_view(properties_.name) == "Stand-in GPU"; }

  size_t cache_bytes() const override { return properties_.l2CacheSize; }

  Buffer allocate(size_t bytes, Memory memory) override { return allocate_memory(bytes, memory); }

  void copy(void* to, const void* from, size_t bytes, Stream stream) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle(stream)), "copy memory");
  }

  void order(Stream before, Stream after) override {
    // A wait refers to the record before it, so one event a stream can be recorded over and over.
    cudaEvent_t event = events_[static_cast<int>(before)].get();
    check(cudaEventRecord(event, handle(before)), "record an event");
    check(cudaStreamWaitEvent(handle(after), event, 0), "order two streams");
  }

  std::unique_ptr<Fence> make_fence() override {
    return std::make_unique<EventFence>(handle(Stream::compute), cluster_, collectives_);
  }

  std::unique_ptr<Timestamp> make_timestamp() override { return std::make_unique<EventTimestamp>(streams_); }

  void synchronize() override {
    for (const OwnedStream& stream : streams_) {
      EventFence fence(stream.get(), cluster_, collectives_);
      fence.record();
      fence.wait();
    }
  }

  Launch capture(Launch launches) override {
    cudaStream_t stream = handle(Stream::compute);
    // Thread-local, so that the loader's threads stay free to call CUDA.
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
    Owned<cudaGraph_t, cudaGraphDestroy> graph;
    const auto end_capture = [&] {
      cudaGraph_t captured = nullptr;
      const cudaError_t status = cudaStreamEndCapture(stream, &captured);
      graph.reset(captured);
      return status;
    };
    try {
      launches();
    } catch (...) {
      end_capture();  // The stream is unusable until then.
      throw;
    }
    check(end_capture(), "capture a step (--no-cuda-graph runs without)");
    cudaGraphExec_t instance = nullptr;
    behind_collectives([&] {
      check(cudaGraphInstantiateWithFlags(&instance, graph.get(), cudaGraphInstantiateFlagUseNodePriority),
            "instantiate a graph");
    });
    Launch replay = [stream, owner = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy)] {
      check(cudaGraphLaunch(owner.get(), stream), "launch a step");
    };
    return [this, replay = std::move(replay)] { behind_collectives(replay); };
  }

  Launch annotate(Launch launch, const std::string& label) override {
    return [this, launch = std::move(launch), label] {
      nvtxRangePushA(label.c_str());
      behind_collectives(launch);
      nvtxRangePop();
    };
  }

 private:
  cudaStream_t handle(Stream stream) const { return streams_[static_cast<int>(stream)].get(); }

  // The host blocks if it must load a kernel, or the queue is full, while a collective is pending.
  void behind_collectives(const Launch& launch) const {
    cluster_.call_within_timeout(launch, "a launch, behind an NCCL allreduce");
  }

  Launch prepare_hand_written(const KernelCall& call, Stream stream) const override {
    if (const auto* chain = call.as<kernels::Pointwise>(); chain != nullptr && chain->own.name != nullptr)
      require_gpu_code(chain->own.on_gpu != nullptr, call.name());
    return checked([call](cudaStream_t on) { call.enqueue_on_gpu(on); }, stream);
  }

  Launch checked(const auto& enqueue_on, Stream stream) const {
    return [enqueue_on, on = handle(stream)] {
      enqueue_on(on);
      check(cudaGetLastError(), "launch a kernel");
    };
  }

  void implement_kernels() {
    implement<kernels::Convolution>([this](const kernels::Convolution& call, Stream stream) {
      require(call.shift == nullptr, "this convolution was compiled for a target with an epilogue");
      return tuner_->prepare({{call.pass, call.shape}, call.x, call.filter, call.y, call.result},
                             handle(stream));
    });
    implement<kernels::FusedConvolution>([this](const kernels::FusedConvolution& call, Stream stream) {
      return tuner_->prepare(call, handle(stream));
    });
    implement<kernels::MatMul>([this](const kernels::MatMul& call, Stream) { return cublas_.prepare(call); });
    const auto product = [this](const auto& kernel, Stream stream) {
      return checked([kernel](cudaStream_t on) { enqueue(kernel, on); }, stream);
    };
    implement<kernels::ProductAffine>(product);
    implement<kernels::ProductSums>(product);
    implement<kernels::ProductImageSums>(product);
    implement<kernels::Fill>([this](const kernels::Fill& call, Stream stream) {
      return [call, on = handle(stream)] {
        check(cudaMemsetAsync(call.data, call.byte, call.bytes, on), "fill memory");
      };
    });
    implement<CustomKernel>([this](const CustomKernel& kernel, Stream stream) {
      require_gpu_code(kernel.on_gpu != nullptr, kernel.name());
      return [kernel, on = handle(stream)] {
        kernel.on_gpu(kernel, on);
        check(cudaGetLastError(), "launch a custom op's kernel");
      };
    });
    implement<BaselineCall>([this](const BaselineCall& call, Stream) { return baselines_.prepare(call); });
    implement<kernels::AllReduce>([this](const kernels::AllReduce& call, Stream stream) {
      return [&ranks = collectives_.connect(call.traffic), call, on = handle(stream)] {
        ranks.all_reduce(call, on);
      };
    });
  }

  Cluster& cluster_;
  cudaDeviceProp properties_;  // Nothing below may be made before the card is chosen.
  Nvml nvml_{fmt::format("{:08X}:{:02X}:{:02X}.0", properties_.pciDomainID, properties_.pciBusID,
                         properties_.pciDeviceID)};
  std::array<OwnedStream, kStreams> streams_;
  std::array<OwnedEvent, kStreams> events_{make_event(), make_event(), make_event(), make_event()};
  DeviceOptions options_;
  std::unique_ptr<Tuner> tuner_;
  std::unique_ptr<Race> race_;
  Cublas cublas_;
  Baselines baselines_{*this, handle(Stream::compute)};
  Collectives collectives_;  // Last, as it must abort a pending collective before memory can be freed.
};

}  // namespace

Target target_for(int major, EngineAdvisor* engines, ProductTest prefers_product,
                  DepthwiseTest prefers_depthwise) {
  // An H100's. Other cards have less arithmetic to a byte but cheaper launches, and draw much the same line.
  constexpr Card kCard = kCards[0];
  constexpr double kExactFlopsPerSecond = 45e12;
  return {.channel_multiple = 8,
          .engines = engines,
          .prices = Prices{.bytes_per_half_flop = kCard.bytes_per_second / kCard.half_flops_per_second,
                           .bytes_per_single_flop = kCard.bytes_per_second / kCard.single_flops_per_second,
                           .bytes_per_exact_flop = kCard.bytes_per_second / kExactFlopsPerSecond,
                           .bytes_per_launch = kCard.bytes_per_second * Card::kLaunchSeconds},
          .runs_product = major >= 8 ? kernels::suits_tensor_cores : ProductTest(),
          .prefers_product = std::move(prefers_product),
          .prefers_depthwise = std::move(prefers_depthwise),
          .pads_batches = true};
}

std::unique_ptr<Device> open_device(const DeviceOptions& options, Cluster& cluster) {
  return std::make_unique<CudaDevice>(options, cluster);
}

}  // namespace kiln::cuda
