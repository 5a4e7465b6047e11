#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <memory>

#include "cli/commands.h"
#include "cli/data_flags.h"

namespace kiln::cli {
namespace {

struct BenchDataFlags {
  TrainingInputFlags input{.loader = {.batch_size = 64}};
  double seconds = 3;
  bool json = false;
};

struct Rates {
  double images_per_s;
  double images_per_cpu_s;
};

// The clock starts before the loader does, so that no batch is made outside the time.
Rates measure(data::Loader& loader, int64_t epoch, double seconds) {
  const auto started = std::chrono::steady_clock::now();
  const std::clock_t cpu_started = std::clock();
  double images = 0;
  double elapsed = 0;
  loader.start(epoch);
  while (elapsed < seconds) {
    images += loader.next().count();
    elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  }
  const auto cpu_ticks = static_cast<double>(std::max<std::clock_t>(std::clock() - cpu_started, 1));
  return {images / elapsed, images / cpu_ticks * CLOCKS_PER_SEC};
}

int bench_data(const BenchDataFlags& flags) {
  const TrainingInput input = flags.input.open();
  data::Loader loader(*input.dataset.train, input.loader);
  // Warmed up on another epoch, so that a large set's timed images are not the ones just read.
  measure(loader, 0, flags.seconds / 10);
  const Rates rates = measure(loader, 1, flags.seconds);
  if (flags.json) {
    fmt::print(R"({{"images_per_s": {:.1f}, "images_per_cpu_s": {:.1f}, "workers": {}}})"
               "\n",
               rates.images_per_s, rates.images_per_cpu_s, loader.workers());
  } else {
    fmt::print("{:.0f} images/s with {} worker(s); {:.0f} for each second of processor time\n",
               rates.images_per_s, loader.workers(), rates.images_per_cpu_s);
  }
  return 0;
}

}  // namespace

Command bench_data_command() {
  const auto flags = std::make_shared<BenchDataFlags>();
  return {.name = "bench data",
          .summary = "Time the training input pipeline alone",
          .example = "kiln bench data --data imagenet/ --workers 8",
          .groups = flags->input.groups(
              {"Benchmark",
               {{"-b,--batch-size", &flags->input.loader.batch_size, "Images in a batch", {1, 65536}},
                {"--seconds", &flags->seconds, "How long to measure", {0.01, 86400}},
                {"--json", &flags->json, "Print the result as JSON"}}}),
          .run = [flags] { return bench_data(*flags); }};
}

}  // namespace kiln::cli
