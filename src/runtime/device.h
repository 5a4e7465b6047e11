// What a back end provides: memory, a few ordered streams, and a way to run each kernel.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "runtime/cluster.h"
#include "runtime/kernel_call.h"

namespace kiln {

namespace kernels {
struct ConvProblem;
struct DepthwiseProblem;
struct ProductProblem;
enum class Traffic;
}  // namespace kernels

/// Work on a stream runs in order; streams are unordered except through `Device::order`.
/// `side` takes filter gradients off the compute stream, if that is asked for.
enum class Stream { compute, comm, copy, side };
inline constexpr size_t kStreams = 4;

enum class Memory { device, pinned };

/// Aligned to kAlignment. Its first content is undefined.
using Buffer = std::shared_ptr<std::byte>;
inline constexpr size_t kAlignment = 256;

constexpr size_t align_up(size_t bytes, size_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// Enqueues prepared work. It neither allocates nor waits.
using Launch = std::function<void()>;

/// A point in the compute stream that the host can wait for.
class Fence {
 public:
  virtual ~Fence() = default;
  virtual void record() = 0;
  virtual void wait() = 0;
};

/// A point in a stream, whose time the device notes as it gets there.
class Timestamp {
 public:
  virtual ~Timestamp() = default;
  virtual void record(Stream stream) = 0;
  /// The device must have passed both.
  virtual double seconds_since(const Timestamp& earlier) const = 0;
};

struct Instruction;

/// Sees each launch of a plan, or of `run_now`, once it is prepared, and returns what to run in its place.
using Interceptor = std::function<Launch(const Instruction&, Launch)>;

struct DeviceOptions {
  int threads = 0;             ///< Of the CPU back end; 0 takes this rank's share of the cores.
  bool tf32 = true;            ///< Whether the GPU may round fp32 products to TF32.
  bool deterministic = false;  ///< Whether to use only library engines that repeat bit for bit.
  bool capture = true;         ///< Whether engines will run, and so are timed, in a graph.
  bool fused_engines = true;   ///< Whether `tune` tries cuDNN's fused engines.
  /// For checks: takes the first fused engine or product that is right, even if the plain path is faster.
  bool any_fused_engine = false;
  double tune_seconds = 45;       ///< What each `tune`, and the preparing after it, may spend on trials.
  bool explain_engines = false;   ///< Whether `tune` prints what became of each engine.
  std::string engine_cache = {};  ///< The folder where trials of engines outlive the run; empty for none.
};

struct TuningLimits {
  size_t spare_bytes = 0;  ///< What the step leaves free, for a larger workspace.
  bool ignores_time = false;
  std::function<bool()> stop = {};  ///< Is asked between trials.
};

/// Tells the compiler which fused convolutions to use.
class EngineAdvisor {
 public:
  virtual ~EngineAdvisor() = default;
  /// Whether an engine is known to do this well. Asking also puts the problem before the next Device::tune.
  virtual bool recommends(const kernels::ConvProblem& problem) = 0;
};

/// What other work costs, in the bytes that would cross memory meanwhile. They are fixed, and not measured,
/// so that a run computes the same each time.
struct Prices {
  double bytes_per_half_flop;    ///< In a product of 16-bit matrices.
  double bytes_per_single_flop;  ///< Of fp32 ones, in TF32 if the device has it.
  double bytes_per_exact_flop;   ///< Of fp32 ones, never in TF32.
  double bytes_per_launch;
  /// Whether the Gram tail counts on kiln's own products, and is left out without them. Where they must first
  /// win a race, it has to pay with the libraries' alone.
  bool needs_own_products = false;
};

using ProductTest = std::function<bool(const kernels::ProductProblem&)>;
using DepthwiseTest = std::function<bool(const kernels::DepthwiseProblem&)>;

/// What compiling needs to know of a device.
struct Target {
  /// The channels of ungrouped convolutions are padded to a multiple of this.
  int channel_multiple = 1;
  /// Whether a convolution can add a shift and a residual and activate as it writes.
  bool conv_epilogue = false;
  /// The share of the activations that backward makes again, at one cheap pass each, where memory is
  /// dearer than its traffic.
  float repeated_share = 0;
  /// Null where there are no fused engines. It lives as long as its device.
  EngineAdvisor* engines = nullptr;
  /// Without them, no rewrite is known to pay.
  std::optional<Prices> prices = {};
  /// Whether it can run a kernel of kernels/products.h, and whether that is known to be the better way.
  /// Asking the second may put the problem before the next Device::tune. Empty means never.
  ProductTest runs_product = {};
  ProductTest prefers_product = {};
  /// Likewise for the kernels of kernels/depthwise.h, which every device can run.
  DepthwiseTest prefers_depthwise = {};
  /// Whether launches cost so much that matrices of different shapes gain from being padded into one batch.
  bool pads_batches = false;
};

struct DeviceUsage {
  double busy_percent;  ///< Over the last second or less.
  size_t memory_bytes;  ///< Held by all processes.
};

class Device {
 public:
  virtual ~Device() = default;

  /// "cuda" or "cpu".
  virtual std::string_view kind() const = 0;
  /// For the start-up summary.
  virtual std::string description() const = 0;
  virtual Target target() const { return {}; }
  /// Chooses engines for the convolutions compiled since the last call; compile again to gain from it.
  /// It borrows memory, so it comes before the arena. Every rank must call this together, and all get false
  /// if one was told to stop.
  virtual bool tune(const TuningLimits& /*limits*/) { return true; }
  /// A line for each fused pattern that `tune` has seen, with the engine that won it.
  virtual std::string describe_fused_engines() const { return ""; }
  /// Connects the ranks now, so that `free_bytes` allows for it. Otherwise the first collective to be
  /// prepared does. Every rank must call this together.
  virtual void connect(kernels::Traffic /*traffic*/) {}
  /// The fastest one that it has.
  virtual DType usual_precision() const { return DType::fp32; }
  /// Throws if the device cannot compute in this precision.
  virtual void require_precision(DType /*precision*/) const {}
  /// How much more `allocate` can provide.
  virtual size_t free_bytes() const = 0;
  /// What the driver reports, if it does. May be called from any thread, and may take milliseconds.
  virtual std::optional<DeviceUsage> usage() const { return std::nullopt; }
  /// Why its clocks are held down just now, such as "power cap"; empty if they are not.
  virtual std::string throttling() const { return ""; }
  /// Whether it is the emulator, whose times mean nothing.
  virtual bool is_emulated() const { return false; }
  /// The arithmetic that it really does for a call, which may be less than the call's own count.
  virtual double flops_done(const KernelCall& call) const { return call.flops(); }
  /// How much data can stay in its caches.
  virtual size_t cache_bytes() const = 0;

  virtual Buffer allocate(size_t bytes, Memory memory) = 0;
  /// Host memory must stay as it is until the stream has got past the copy.
  virtual void copy(void* to, const void* from, size_t bytes, Stream stream) = 0;
  /// Later work on `after` waits for all that `before` holds now.
  virtual void order(Stream before, Stream after) = 0;
  virtual std::unique_ptr<Fence> make_fence() = 0;
  virtual std::unique_ptr<Timestamp> make_timestamp() = 0;
  /// Waits for all streams.
  virtual void synchronize() = 0;

  /// Returns a launch that enqueues the same work as `launches` at a lower cost to the host.
  virtual Launch capture(Launch launches) { return launches; }
  /// Returns `launch` under a name that profilers show.
  virtual Launch annotate(Launch launch, const std::string& /*label*/) { return launch; }

  /// Does whatever is slow (planning, tuning) now. May overwrite the call's outputs.
  Launch prepare(const KernelCall& call, Stream stream) const;

  /// For profilers and benchmarks. Returns the interceptor that it replaces; an empty one changes nothing.
  Interceptor set_interceptor(Interceptor interceptor) {
    interceptor_.swap(interceptor);
    return interceptor;
  }
  Launch intercepted(const Instruction& instruction, Launch launch) const {
    return interceptor_ ? interceptor_(instruction, std::move(launch)) : std::move(launch);
  }

  // For set-up and checkpoints; these wait for the device.
  void run_now(const KernelCall& call);
  void copy_now(void* to, const void* from, size_t bytes);
  Buffer allocate_zeros(size_t bytes);

 protected:
  virtual Launch prepare_hand_written(const KernelCall& call, Stream stream) const = 0;

  /// For any other kernel, registers prepare(const Kernel&, Stream) -> Launch.
  template <class Kernel, class Prepare>
  void implement(Prepare prepare) {
    kernels_[typeid(Kernel)] = [prepare](const KernelCall& call, Stream stream) -> Launch {
      return prepare(*call.as<Kernel>(), stream);
    };
  }

 private:
  std::unordered_map<std::type_index, std::function<Launch(const KernelCall&, Stream)>> kernels_;
  Interceptor interceptor_;
};

}  // namespace kiln
