// The two launches of the update against plain float64 arithmetic.
#include "step/update.h"

#include <algorithm>
#include <cmath>

#include "harness/cases.h"
#include "kernels/elementwise.h"

namespace kiln::harness {
namespace {

using kernels::kChunkSize;
using kernels::TensorSettings;
using kernels::UpdateState;

// Chunks: statistics, frozen, undecayed, and then decayed weights enough for several blocks.
constexpr int64_t kCount = 203 * kChunkSize;
constexpr int64_t kTrainableBegin = kChunkSize;
constexpr float kMeanFactor = 0.5F;
constexpr float kLr = 0.25F;
constexpr float kAverageDecay = 0.3F;  // Low enough for the warm-up to end within the run.
constexpr kernels::LossScalePolicy kPolicy{.min = 16, .max = 64, .growth_interval = 2};

TensorSettings settings_at(int64_t index) {
  constexpr TensorSettings kFirst[] = {{0.1F, 0}, {0, 0.5F}, {2, 0}};
  return index / kChunkSize < 3 ? kFirst[index / kChunkSize] : TensorSettings{1, 0.01F};
}

struct Scenario {
  Sgd rule;
  float max_norm;
};

// The update as the recipes state it, in float64.
struct Expected {
  Values weights;
  Values velocity = Values(kCount);
  Values average = weights;
  double scale = kPolicy.max;
  int good_steps = 0;
  int updates = 0;

  void step(const Scenario& scenario, const Values& summed) {
    if (!std::ranges::all_of(summed, [](double value) { return std::isfinite(value); })) {
      scale = std::max<double>(scale / 2, kPolicy.min);
      good_steps = 0;
      return;
    }
    double squares = 0;
    for (int64_t i = kTrainableBegin; i < kCount; ++i)
      squares += std::pow(summed[i] * kMeanFactor / scale, 2);
    const double clip = scenario.max_norm > 0 ? std::min(1.0, scenario.max_norm / std::sqrt(squares)) : 1;
    ++updates;
    const double decay = std::min<double>(kAverageDecay, (1.0 + updates) / (10.0 + updates));
    for (int64_t i = 0; i < kCount; ++i) {
      const TensorSettings settings = settings_at(i);
      if (settings.rate == 0) continue;
      if (i < kTrainableBegin) {
        weights[i] = (1 - settings.rate) * weights[i] + settings.rate * summed[i] * kMeanFactor;
      } else {
        const double g = summed[i] * kMeanFactor / scale * clip + settings.weight_decay * weights[i];
        velocity[i] = scenario.rule.momentum * velocity[i] + g;
        weights[i] -= kLr * settings.rate *
                      (scenario.rule.nesterov ? g + scenario.rule.momentum * velocity[i] : velocity[i]);
      }
      average[i] = decay * average[i] + (1 - decay) * weights[i];
    }
    if (++good_steps % kPolicy.growth_interval == 0) scale = std::min<double>(scale * 2, kPolicy.max);
  }
};

template <class T>
class Uploaded {
 public:
  Uploaded(Device& device, const std::vector<T>& items)
      : device_(device), size_(items.size()), buffer_(device.allocate(size_ * sizeof(T), Memory::device)) {
    device.copy_now(get(), items.data(), size_ * sizeof(T));
  }

  T* get() const { return reinterpret_cast<T*>(buffer_.get()); }

  std::vector<T> read() const {
    std::vector<T> items(size_);
    device_.copy_now(items.data(), get(), size_ * sizeof(T));
    return items;
  }

 private:
  Device& device_;
  size_t size_;
  Buffer buffer_;
};

std::vector<float> narrowed(const Values& values) { return {values.begin(), values.end()}; }

Values widened(const Uploaded<float>& array) {
  const std::vector<float> values = array.read();
  return {values.begin(), values.end()};
}

double update_error(Device& device, DType precision, const Scenario& scenario) {
  Random random(7, RandomUse::synthetic);
  Expected expected{random_values(random, kCount, DType::fp32)};
  std::vector<TensorSettings> settings;
  for (int64_t i = 0; i < kCount; i += kChunkSize) settings.push_back(settings_at(i));

  const Uploaded weights(device, narrowed(expected.weights));
  const Uploaded average(device, narrowed(expected.average));
  const Uploaded velocity(device, narrowed(expected.velocity));
  const Uploaded half(device, std::vector<float>(kCount));
  const Uploaded partials(device, std::vector<float>(kernels::CheckGradients::kMaxPartials, NAN));
  const Uploaded chunk_settings(device, settings);
  const Uploaded state(device, std::vector{UpdateState{.loss_scale = kPolicy.max}});
  const Uploaded ticket(device, std::vector{0U});
  const Uploaded lr(device, std::vector{kLr});
  const auto convert = [&](DType from, const void* x, DType to, void* y) {
    device.run_now(KernelCall(kernels::Convert{.from = from, .to = to, .count = kCount, .x = x, .y = y}));
  };
  convert(DType::fp32, weights.get(), precision, half.get());

  const UpdateRule rule =
      find_rule(scenario.rule.nesterov ? "nesterov" : "momentum").set("momentum", scenario.rule.momentum);

  // Where each step overflows: not at all, in the last weight, in a statistic, and once more at the floor.
  constexpr int64_t kOverflows[] = {-1, -1, kCount - 1, 3, kCount / 2, -1, -1, -1};
  double error = 0;
  for (const int64_t overflow : kOverflows) {
    Values summed = random_values(random, kCount, DType::fp32, 0, 8);
    if (overflow >= 0) summed[overflow] = overflow % 2 == 0 ? NAN : INFINITY;
    const Uploaded gradients(device, narrowed(summed));
    device.run_now(KernelCall(kernels::CheckGradients{.count = kCount,
                                                      .trainable_begin = kTrainableBegin,
                                                      .mean_factor = kMeanFactor,
                                                      .max_norm = scenario.max_norm,
                                                      .average_decay = kAverageDecay,
                                                      .policy = kPolicy,
                                                      .gradients = gradients.get(),
                                                      .partials = partials.get(),
                                                      .ticket = ticket.get(),
                                                      .state = state.get()}));
    device.run_now(
        KernelCall(kernels::Update{{.rule = erase(rule),
                                    .count = kCount,
                                    .trainable_begin = kTrainableBegin,
                                    .mean_factor = kMeanFactor,
                                    .average_statistics = true,
                                    .half_dtype = precision,
                                    .lr = lr.get(),
                                    .state = state.get(),
                                    .chunk_settings = chunk_settings.get(),
                                    .gradients = gradients.get(),
                                    .weights = weights.get(),
                                    .moments = {velocity.get()},
                                    .half_weights = precision != DType::fp32 ? half.get() : nullptr,
                                    .average = average.get()}}));
    expected.step(scenario, summed);
    const UpdateState now = state.read()[0];
    error = worse(error, std::abs(now.loss_scale - expected.scale) +
                             std::abs(static_cast<double>(now.updates - expected.updates)));
  }

  error = worse(error, relative_error(widened(weights), expected.weights));
  error = worse(error, relative_error(widened(velocity), expected.velocity));
  error = worse(error, relative_error(widened(average), expected.average));
  if (precision == DType::fp32) return error;
  Values rounded = widened(weights);
  for (double& weight : rounded) weight = reference::round_to(precision, weight);
  convert(precision, half.get(), DType::fp32, average.get());
  return worse(error, relative_error(widened(average), rounded));
}

}  // namespace

void update_cases(Cases& cases) {
  const auto add = [&](const char* name, Scenario scenario) {
    cases.check_within(tolerance_for(DType::fp32), name, update_error, scenario);
  };
  add("update_nesterov", {.rule = {.momentum = 0.9F, .nesterov = true}, .max_norm = 0});
  add("update_momentum_clipped", {.rule = {.momentum = 0.5F, .nesterov = false}, .max_norm = 10});
}

}  // namespace kiln::harness
