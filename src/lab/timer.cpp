#include "lab/timer.h"

#include "base/stopwatch.h"
#include "kernels/elementwise.h"
#include "kernels/library.h"
#include "lab/numbers.h"

namespace kiln::lab {
namespace {

Buffer random_buffer(Device& device, DType dtype, int64_t count) {
  Buffer buffer = device.allocate(count * size_of(dtype), Memory::device);
  DeviceArray{device, buffer.get(), dtype, count}.fill_random(-1, 1, 0);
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

Interception::Interception(Device& device, const Interceptor& interceptor)
    : device_(device), earlier_(device.set_interceptor({})) {
  device.set_interceptor([earlier = earlier_, interceptor](const Step& step, const Launch& launch) {
    return interceptor(step, earlier ? earlier(step, launch) : launch);
  });
}

Timer::Timer(Device& device, TimerOptions options) : device_(device), options_(options) {
  // On a GPU this also keeps the card busy while the host enqueues the sample, so no launch waits for it.
  if (options.cold) flush_ = [copy = Copy(device, device.cache_bytes())] { copy.by_kernel(); };
}

double Timer::sample(const Launch& launch) {
  if (flush_) flush_();
  start_->record(Stream::compute);
  launch();
  stop_->record(Stream::compute);
  device_.synchronize();
  return stop_->seconds_since(*start_);
}

Measurement Timer::time(const Launch& launch) {
  constexpr int kFewest = 5;
  constexpr int kMost = 100;
  constexpr double kSeconds = 0.1;
  if (!flush_) launch();
  std::vector<double> seconds;
  const Stopwatch watch;
  const auto enough = [&](int samples) {
    if (options_.samples > 0) return samples == options_.samples;
    return samples == kMost || (samples >= kFewest && watch.seconds() > kSeconds);
  };
  while (!enough(static_cast<int>(seconds.size()))) seconds.push_back(sample(launch));
  return {summarize(seconds), static_cast<int>(seconds.size())};
}

double Timer::copy_bandwidth() {
  const size_t bytes = 4 * device_.cache_bytes();
  const Copy copy(device_, bytes);
  const Launch by_runtime = [&] { device_.copy(copy.to.get(), copy.from.get(), bytes, Stream::compute); };
  return 2 * static_cast<double>(bytes) / std::min(time(by_runtime).median, time(copy.by_kernel).median);
}

double Timer::product_rate(DType precision) {
  constexpr double kLongEnough = 0.01;
  double best = 0;
  for (int64_t n = 128; n <= 8192; n *= 2) {
    const Buffer a = random_buffer(device_, precision, n * n);
    const Buffer b = random_buffer(device_, precision, n * n);
    const Buffer c = device_.allocate(n * n * size_of(precision), Memory::device);
    const kernels::MatMul product{
        .dtype = precision, .m = n, .n = n, .k = n, .a = a.get(), .b = b.get(), .c = c.get()};
    const Launch launch = device_.prepare(KernelCall(product), Stream::compute);
    sample(launch);
    best = std::max(best, product.flops() / time(launch).median);

    const Stopwatch watch;
    launch();
    device_.synchronize();
    if (watch.seconds() > kLongEnough) break;
  }
  return best;
}

}  // namespace kiln::lab
