#include "lab/timer.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "harness/numbers.h"
#include "kernels/elementwise.h"
#include "kernels/library.h"

namespace kiln::lab {
namespace {

Buffer random_buffer(Device& device, DType dtype, int64_t count) {
  Buffer buffer = device.allocate(count * size_of(dtype), Memory::device);
  harness::DeviceArray{device, buffer.get(), dtype, count}.fill_random(-1, 1, 0);
  return buffer;
}

struct Copy {
  Copy(Device& device, size_t bytes)
      : count(static_cast<int64_t>(bytes / sizeof(float))),
        from(random_buffer(device, DType::fp32, count)),
        to(device.allocate(bytes, Memory::device)),
        by_kernel(device.prepare(
            KernelCall(kernels::Convert{
                .from = DType::fp32, .to = DType::fp32, .count = count, .x = from.get(), .y = to.get()}),
            Stream::compute)) {
    by_kernel();
  }

  int64_t count;
  Buffer from;
  Buffer to;
  Launch by_kernel;
};

}  // namespace

Timer::Timer(Device& device, TimerOptions options) : device_(device), options_(options) {
  // On a GPU this also keeps the card busy while the host enqueues the sample, so no launch waits for it.
  if (options.cold) flush_ = [copy = Copy(device, device.cache_bytes())] { copy.by_kernel(); };
}

double Timer::sample(const Launch& launch) {
  (flush_ ? flush_ : launch)();
  start_->record(Stream::compute);
  launch();
  stop_->record(Stream::compute);
  device_.synchronize();
  return stop_->seconds_since(*start_);
}

std::vector<Measurement> Timer::time(const std::vector<Launch>& launches) {
  constexpr int kFewest = 5;
  constexpr int kMost = 100;
  const double allowance = 0.1 * static_cast<double>(launches.size());
  const Stopwatch watch;
  const auto enough = [&](int rounds) {
    if (options_.samples > 0) return rounds == options_.samples;
    return rounds == kMost || (rounds >= kFewest && watch.seconds() > allowance);
  };
  std::vector<std::vector<double>> seconds(launches.size());
  int rounds = 0;
  for (; !enough(rounds); ++rounds) {
    for (size_t i = 0; i < launches.size(); ++i) seconds[i].push_back(sample(launches[i]));
  }
  std::vector<Measurement> measurements(launches.size());
  for (size_t i = 0; i < launches.size(); ++i)
    measurements[i] = {summarize(seconds[i]), rounds, std::ranges::min(seconds[i])};
  return measurements;
}

double Timer::copy_bandwidth() {
  const size_t bytes = 4 * device_.cache_bytes();
  const Copy copy(device_, bytes);
  const Launch by_runtime = [&] { device_.copy(copy.to.get(), copy.from.get(), bytes, Stream::compute); };
  const std::vector<Measurement> times = time({by_runtime, copy.by_kernel});
  return 2 * static_cast<double>(bytes) / std::min(times[0].fastest, times[1].fastest);
}

double Timer::product_rate(DType precision) {
  constexpr double kLongEnough = 0.01;
  constexpr int kTries = 3;
  double best = 0;
  for (int64_t n = 128; n <= 8192; n *= 2) {
    const Buffer a = random_buffer(device_, precision, n * n);
    const Buffer b = random_buffer(device_, precision, n * n);
    const Buffer c = device_.allocate(n * n * size_of(precision), Memory::device);
    const kernels::MatMul product{
        .dtype = precision, .m = n, .n = n, .k = n, .a = a.get(), .b = b.get(), .c = c.get()};
    const Launch launch = device_.prepare(KernelCall(product), Stream::compute);
    sample(launch);
    best = std::max(best, product.flops() / time({launch})[0].fastest);

    // By the host's clock, which also holds where the device's is simulated. One stall must not end this.
    const auto takes_long = [&] {
      const Stopwatch watch;
      launch();
      device_.synchronize();
      return watch.seconds() > kLongEnough;
    };
    int long_runs = 0;
    while (long_runs < kTries && takes_long()) ++long_runs;
    if (long_runs == kTries) break;
  }
  return best;
}

}  // namespace kiln::lab
