#include "lab/timer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/stopwatch.h"
#include "harness/numbers.h"
#include "kernels/elementwise.h"
#include "kernels/library.h"
#include "kernels/stream.h"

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

Measurement measurement_of(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  const auto count = static_cast<double>(seconds.size());
  // The number of samples below the true median is binomial, with a deviation of half the count's root.
  const auto outside = static_cast<size_t>(std::max(0.0, count / 2 - 0.98 * std::sqrt(count)));
  const Timing timing = summarize(seconds);
  return {timing, static_cast<int>(seconds.size()), seconds[0],
          (seconds[seconds.size() - 1 - outside] - seconds[outside]) / 2 / timing.median};
}

std::vector<Measurement> Timer::time(const std::vector<Launch>& launches, size_t companions) {
  constexpr int kFewest = 5;
  constexpr int kFewestForNoise = 10;
  const size_t judged = launches.size() - companions;
  std::vector<std::vector<double>> seconds(launches.size());
  const Stopwatch watch;
  const auto is_quiet = [&](const std::vector<double>& samples) {
    return measurement_of(samples).noise <= options_.max_noise;
  };
  const auto enough = [&](int rounds) {
    if (options_.samples > 0) return rounds == options_.samples;
    if (rounds >= kFewest && watch.seconds() >= options_.max_seconds * static_cast<double>(judged))
      return true;
    // Ever less often, since a look sorts all the samples.
    const bool looks = rounds >= kFewestForNoise && rounds % (rounds / kFewestForNoise) == 0;
    return looks && std::ranges::all_of(std::span(seconds).first(judged), is_quiet);
  };
  std::string throttled_by;
  for (int rounds = 0; !enough(rounds); ++rounds) {
    for (size_t i = 0; i < launches.size(); ++i) seconds[i].push_back(sample(launches[i]));
    if (throttled_by.empty()) throttled_by = device_.throttling();
  }
  std::vector<Measurement> measurements(launches.size());
  std::ranges::transform(seconds, measurements.begin(), measurement_of);
  for (Measurement& measurement : measurements) measurement.throttled_by = throttled_by;
  return measurements;
}

Streaming Timer::streaming_like(const Work& work) {
  constexpr int64_t kVector = 16;
  const size_t most = 8 * device_.cache_bytes();
  if (!streamed_) streamed_ = device_.allocate_zeros(most + 4 * kAlignment);
  const double share = std::min(1.0, static_cast<double>(most) / (work.read + work.written + work.updated));
  const auto vectors = [&](double bytes) { return static_cast<int64_t>(share * bytes) / kVector; };
  kernels::StreamBytes kernel{vectors(work.read), vectors(work.written), vectors(work.updated)};
  std::byte* next = streamed_.get();
  const auto take = [&](int64_t count) {
    return reinterpret_cast<uint32_t*>(std::exchange(next, next + align_up(count * kVector)));
  };
  kernel.read = take(kernel.read_count);
  kernel.written = take(kernel.written_count);
  kernel.updated = take(kernel.updated_count);
  kernel.seen = take(1);
  const Launch launch = device_.prepare(KernelCall(kernel), Stream::compute);
  launch();
  return {launch, share * work.bytes()};
}

double Timer::copy_bandwidth() {
  const size_t bytes = 4 * device_.cache_bytes();
  const Copy copy(device_, bytes);
  const Launch by_runtime = [&] { device_.copy(copy.to.get(), copy.from.get(), bytes, Stream::compute); };
  const std::vector<Measurement> times = time({by_runtime, copy.by_kernel});
  return 2 * static_cast<double>(bytes) / std::min(times[0].fastest, times[1].fastest);
}

double Timer::product_rate(DType precision) {
  if (!product_rates_.contains(precision)) product_rates_[precision] = measure_product_rate(precision);
  return product_rates_.at(precision);
}

double Timer::measure_product_rate(DType precision) {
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
