#include "base/console.h"
#include "base/stopwatch.h"
#include "base/timing.h"
#include "cli/commands.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "comm/world.h"
#include "kernels/library.h"
#include "kiln/random.h"
#include "step/devices.h"

namespace kiln::cli {
namespace {

struct BenchAllreduceFlags {
  std::string device = "auto";
  int64_t min_bytes = 4096;
  int64_t max_bytes = int64_t{256} << 20;
  int repeats = 7;
  double timeout_seconds = kDefaultTimeoutSeconds;
  bool json = false;
};

Timing time_all_reduce(Device& device, Cluster& cluster, int64_t count, int repeats) {
  // Several to a measurement, to hide the cost of waiting for them; few enough that the sums stay finite.
  constexpr int kInARow = 8;
  std::vector<float> values(count);
  Random random(0, RandomUse::synthetic, cluster.rank());
  for (float& value : values) value = static_cast<float>(random.uniform(-1, 1));
  const Buffer buffer = device.allocate(count * sizeof(float), Memory::device);
  const Launch all_reduce = device.prepare(
      KernelCall(kernels::AllReduce{.dtype = DType::fp32, .count = count, .data = buffer.get()}),
      Stream::comm);

  std::vector<double> seconds;
  for (int repeat = -1; repeat < repeats; ++repeat) {
    device.copy_now(buffer.get(), values.data(), count * sizeof(float));
    cluster.gather("");  // Starts the ranks together.
    const Stopwatch watch;
    for (int i = 0; i < kInARow; ++i) {
      all_reduce();
      device.order(Stream::comm, Stream::compute);
    }
    device.synchronize();
    if (repeat >= 0) seconds.push_back(watch.seconds() / kInARow);
  }
  return summarize(seconds);
}

int bench_allreduce(const BenchAllreduceFlags& flags) {
  if (flags.min_bytes > flags.max_bytes) throw UsageError("--min-bytes is more than --max-bytes");
  Cluster& cluster = world(flags.timeout_seconds);
  const double ranks = cluster.size();
  if (ranks < 2) throw UsageError("an allreduce needs two ranks or more: mpirun -np 2 kiln bench allreduce");
  const std::unique_ptr<Device> device = open_device(flags.device, {}, cluster);
  console::info("Device: {}; {} ranks", device->description(), ranks);

  const bool prints_table = cluster.is_root() && !flags.json;
  if (prints_table)
    fmt::print("{:>12}{:>12}{:>9}{:>16}{:>10}\n", "bytes", "time, us", "spread", "algorithm GB/s",
               "bus GB/s");
  Json rows = Json::array();
  for (int64_t count = flags.min_bytes / 4; 4 * count <= flags.max_bytes; count *= 4) {
    const Timing timing = time_all_reduce(*device, cluster, count, flags.repeats);
    const double algorithm = 4e-9 * static_cast<double>(count) / timing.median;
    // What each link of a ring carries, and so what to hold against the hardware's figure.
    const double bus = algorithm * 2 * (ranks - 1) / ranks;
    rows.push_back({{"bytes", 4 * count},
                    {"seconds", timing.median},
                    {"spread", timing.spread},
                    {"algorithm_gb_per_s", algorithm},
                    {"bus_gb_per_s", bus}});
    if (prints_table) {
      fmt::print("{:>12}{:>12.1f}{:>8.0f}%{:>16.2f}{:>10.2f}\n", 4 * count, 1e6 * timing.median,
                 100 * timing.spread, algorithm, bus);
    }
  }
  if (cluster.is_root() && flags.json) print_json(rows);
  return 0;
}

}  // namespace

Command bench_allreduce_command() {
  const auto flags = std::make_shared<BenchAllreduceFlags>();
  return {.name = "bench allreduce",
          .summary = "Time the gradient allreduce by message size",
          .example = "mpirun -np 8 kiln bench allreduce",
          .groups = {{"Benchmark",
                      {device_flag(flags->device),
                       {"--min-bytes",
                        &flags->min_bytes,
                        "First message; each next is four times as large",
                        {4, 0x1p36}},
                       {"--max-bytes", &flags->max_bytes, "Largest message", {4, 0x1p36}},
                       {"--repeats", &flags->repeats, "Measurements of each size", {1, 100000}},
                       timeout_flag(flags->timeout_seconds),
                       json_flag(flags->json)}}},
          .run = [flags] { return bench_allreduce(*flags); }};
}

}  // namespace kiln::cli
