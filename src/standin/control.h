// How a test sets up the stand-in runtime and sees what happened in it. A program that never calls
// `reset` takes each setting from the environment variable named beside it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::standin {

struct Machine {
  int devices = 8;                          // KILN_STANDIN_DEVICES
  int compute_capability = 90;              // KILN_STANDIN_COMPUTE_CAPABILITY
  int multiprocessors = 4;                  // KILN_STANDIN_MULTIPROCESSORS; few, so grid-stride loops loop
  int64_t memory_bytes = int64_t{1} << 30;  // KILN_STANDIN_MEMORY_BYTES, of each device
  int driver_version = 13000;               // KILN_STANDIN_DRIVER_VERSION; 0 for no driver
  int oldest_built_for = 75;                // KILN_STANDIN_OLDEST_BUILT_FOR; older cards find no kernel image
  int64_t library_bytes = 0;                // KILN_STANDIN_LIBRARY_BYTES, which cuDNN takes as it first runs
  int compile_milliseconds = 0;             // KILN_STANDIN_COMPILE_MILLISECONDS, for each fused engine
  int bf16_fusions = 0;                     // KILN_STANDIN_BF16_FUSIONS; 1 offers in bf16 what fp16 has
};

/// Which occurrence a fault strikes, counted from 1. In the environment, a number or "all".
using Occurrence = int64_t;
inline constexpr Occurrence kNever = 0;
inline constexpr Occurrence kAlways = -1;

/// What is amiss with every engine for a fused graph.
enum class FusedFault : uint8_t {
  none,
  one_wrong_value,
  wrong_sums,
  slow,
  cannot_plan,
  lacks_compiler,
  cannot_restore,
  cannot_run,
  faults_device
};

/// Mistakes to make on a correct program's behalf. KILN_STANDIN_FAULTY_RANK confines the environment's
/// faults to one rank of an Open MPI job.
struct Faults {
  /// A cudaStreamWaitEvent does nothing.
  Occurrence drop_wait = kNever;  // KILN_STANDIN_DROP_WAIT
  /// A cuDNN tensor descriptor is finalized with W as the outer and H as the inner dimension.
  Occurrence swap_strides = kNever;  // KILN_STANDIN_SWAP_STRIDES
  /// A cuBLAS product reads A with the other transpose, as if it were packed that way.
  Occurrence flip_transpose = kNever;  // KILN_STANDIN_FLIP_TRANSPOSE
  /// A convolution's first output is infinite. Graph replays and runs that time an engine count too.
  Occurrence infinite_forward = kNever;          // KILN_STANDIN_INFINITE_FORWARD
  Occurrence infinite_weight_gradient = kNever;  // KILN_STANDIN_INFINITE_WEIGHT_GRADIENT
  /// A communicator's first collective never returns.
  Occurrence stall_connection = kNever;  // KILN_STANDIN_STALL_CONNECTION
  FusedFault fused_engines = FusedFault::none;
};

struct Settings {
  /// Decides the order of streams, graph branches, blocks, warps and lanes.
  uint64_t seed = 1;  // KILN_STANDIN_SEED
  Machine machine;
  Faults faults;
  /// How long a collective waits for the other ranks before it counts as a hang.
  int rank_timeout_seconds = 120;  // KILN_STANDIN_RANK_TIMEOUT_SECONDS
};

struct Counters {
  // Calls by the host. One that is captured counts once, however often it is replayed.
  int64_t allocations = 0;       ///< Of device or pinned memory.
  int64_t frees = 0;             ///< Likewise.
  int64_t synchronizations = 0;  ///< Calls that may block, frees and copies of pageable memory included.
  int64_t queries = 0;
  int64_t stream_waits = 0;
  int64_t kernel_launches = 0;
  int64_t graph_launches = 0;
  int64_t tensor_descriptors = 0;
  int64_t gemms = 0;
  int64_t compilations = 0;  ///< Of cuDNN's engines, failed ones too.
  int64_t connections = 0;   ///< Of NCCL's transports.
  int64_t live_graphs = 0;   ///< Captured, and not yet destroyed.
  // Work that the device has run, replays included.
  int64_t forward_convolutions = 0;
  int64_t data_gradients = 0;
  int64_t weight_gradients = 0;
  int64_t fused_convolutions = 0;  ///< These count among the three above as well.
  int64_t collectives = 0;
  int64_t ring_collectives = 0;  ///< Those of them for which NCCL_ALGO left only the ring.
};

Settings settings_from_environment();

/// Starts afresh: queued work, memory, streams, errors, counters and violations are all gone.
void reset(const Settings& settings = settings_from_environment());

/// Replaces the faults, whose occurrences count from now. Work that is still queued has yet to occur.
void plant(const Faults& faults);

Counters counters();

/// Each rule that the program has broken, in words. They are written to standard error as well. Running
/// out of memory, a missing driver and an engine that declines are errors, but not violations.
std::vector<std::string> violations();

}  // namespace kiln::standin
