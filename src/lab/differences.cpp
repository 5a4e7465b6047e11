#include "lab/differences.h"

#include <algorithm>
#include <cmath>

#include "kiln/random.h"

namespace kiln::lab {
namespace {

using Results = std::vector<std::vector<float>>;

// A long step loses less to rounding, and a short one crosses fewer kinks.
constexpr float kSteps[] = {0x1p-7F, 0x1p-9F, 0x1p-11F, 0x1p-13F};
constexpr float kOneSidedStep = 0x1p-12F;
constexpr int kDirections = 4;

// A sign for each element. Drawing them all would be slow, and a prime period lines up with no axis.
class Direction {
 public:
  explicit Direction(Random& random) {
    for (float& sign : signs_) sign = random.chance(0.5) ? 1 : -1;
  }

  float operator[](int64_t element) const { return signs_[element % kPeriod]; }

 private:
  static constexpr int64_t kPeriod = 16381;
  std::vector<float> signs_ = std::vector<float>(kPeriod);
};

// The weighted sum of a piece's results, as a function of one input.
class InputProbe {
 public:
  InputProbe(PieceRig& rig, size_t input, std::vector<float> gradient, const Results& seeds)
      : rig_(rig),
        input_(input),
        array_(rig.rig()[rig.compiled().inputs[input].values]),
        values_(array_.read()),
        gradient_(std::move(gradient)),
        seeds_(seeds) {
    gradient_.resize(values_.size());  // One that is missing is all zeros.
    for (const double element : gradient_) {
      largest_ = std::max(largest_, std::abs(element));
      norm_ += element * element;
    }
    norm_ = std::sqrt(norm_);
  }

  // One from each of `samples` equal parts, at random so that they keep to no channel, and the last, where
  // loops end.
  std::vector<int64_t> sampled(int64_t samples, Random& random) const {
    const int64_t parts = std::min(samples, array_.count);
    std::vector<int64_t> elements{array_.count - 1};
    for (int64_t part = 0; part + 1 < parts; ++part) {
      const int64_t begin = part * (array_.count - 1) / (parts - 1);
      elements.push_back(begin + random.below((part + 1) * (array_.count - 1) / (parts - 1) - begin));
    }
    return elements;
  }

  // Moves every element at once. If the gradient foretells the change badly, by more than `share` of its
  // norm, halving the range finds an element to blame.
  std::optional<int64_t> suspect(const Direction& direction, double share) {
    const auto not_finite = std::ranges::find_if(gradient_, [](float g) { return !std::isfinite(g); });
    if (not_finite != gradient_.end()) return not_finite - gradient_.begin();

    int64_t begin = 0;
    int64_t end = array_.count;
    double gap = INFINITY;
    float step = 0;
    for (const float tried : {kSteps[0], std::end(kSteps)[-1]}) {
      const double found = surprise(direction, begin, end, tried);
      if (std::abs(found) < std::abs(gap)) std::tie(gap, step) = std::pair(found, tried);
      if (std::abs(gap) <= share * norm_) return std::nullopt;
    }
    if (std::isinf(gap)) return std::nullopt;  // The op is not defined that far out.
    while (end - begin > 1) {
      const int64_t middle = (begin + end) / 2;
      const double first_half = surprise(direction, begin, middle, step);
      const bool is_first = std::abs(first_half) >= std::abs(gap - first_half);
      gap = is_first ? first_half : gap - first_half;
      (is_first ? end : begin) = middle;
    }
    return begin;
  }

  Disagreement compare(int64_t element, double tolerance) {
    const double gradient = gradient_[element];
    Disagreement found{INFINITY, input_, element, gradient, NAN};
    const auto accepts = [&](const WeightedChange& quotient) {
      const double gap = std::abs(quotient.sum - gradient) - quotient.rounding;
      const double error = gap <= 0 ? 0 : gap / std::max(largest_, std::abs(quotient.sum));
      const double whole = gap + quotient.rounding == 0
                               ? 0
                               : (gap + quotient.rounding) / std::max(largest_, std::abs(quotient.sum));
      if (error < found.error) found = {error, input_, element, gradient, quotient.sum, whole};
      return found.error <= tolerance;
    };
    for (const float step : kSteps) {
      if (accepts(quotient(element, -step, step))) return found;
    }
    // At a kink, any slope between those of its two sides is right.
    const WeightedChange left = quotient(element, -kOneSidedStep, 0);
    const WeightedChange right = quotient(element, 0, kOneSidedStep);
    const Disagreement central = found;
    if (!std::isfinite(gradient + left.sum + right.sum)) return central;
    const double nearest = std::clamp(gradient, std::min(left.sum, right.sum), std::max(left.sum, right.sum));
    return accepts({nearest, std::max(left.rounding, right.rounding)}) ? found : central;
  }

 private:
  Results results_with(int64_t begin, std::span<const float> moved) {
    std::byte* address = array_.data + begin * sizeof(float);
    array_.device.copy_now(address, moved.data(), moved.size_bytes());
    rig_.rig().run(kForward);
    array_.device.copy_now(address, &values_[begin], moved.size_bytes());
    return rig_.read_results();
  }

  // As the elements from `begin` on go from one set of values to another.
  WeightedChange change(int64_t begin, std::span<const float> from, std::span<const float> to) {
    const Results before = results_with(begin, from);
    const Results after = results_with(begin, to);
    WeightedChange total{0, 0};
    for (size_t i = 0; i < seeds_.size(); ++i) {
      const WeightedChange part = weighted_change(before[i], after[i], seeds_[i]);
      total = {total.sum + part.sum, total.rounding + part.rounding};
    }
    return total;
  }

  WeightedChange quotient(int64_t element, float down, float up) {
    const float from = values_[element] + down;
    const float to = values_[element] + up;
    const WeightedChange total = change(element, {&from, 1}, {&to, 1});
    const double width = double{to} - from;
    return {total.sum / width, total.rounding / width};
  }

  // The slope along `direction` within a range of elements, less what the gradient says that it is.
  double surprise(const Direction& direction, int64_t begin, int64_t end, float step) {
    std::vector<float> from(end - begin);
    std::vector<float> to(end - begin);
    double foretold = 0;
    for (int64_t i = begin; i < end; ++i) {
      from[i - begin] = values_[i] - step * direction[i];
      to[i - begin] = values_[i] + step * direction[i];
      foretold += gradient_[i] * (double{to[i - begin]} - from[i - begin]);
    }
    return (change(begin, from, to).sum - foretold) / (2 * step);
  }

  PieceRig& rig_;
  size_t input_;
  DeviceArray array_;
  std::vector<float> values_;
  std::vector<float> gradient_;
  const Results& seeds_;
  double largest_ = 0;
  double norm_ = 0;
};

}  // namespace

Disagreement compare_with_differences(PieceRig& rig, int64_t samples, double tolerance) {
  const PieceProgram& compiled = rig.compiled();
  PieceRig::Values values = rig.run();
  Results seeds;
  for (size_t i = 0; i < values.results.size(); ++i) {
    std::vector<float>& sum = seeds.emplace_back(values.results[i].size());
    for (const Place& term : compiled.results[i].seeds)
      std::ranges::transform(sum, rig.rig()[term].read(), sum.begin(), std::plus());
  }

  Disagreement worst;
  for (size_t i = 0; i < compiled.inputs.size(); ++i) {
    if (!compiled.inputs[i].is_trained) continue;
    InputProbe probe(rig, i, std::move(values.gradients[i]), seeds);
    const auto compare = [&](int64_t element) {
      const Disagreement found = probe.compare(element, tolerance);
      const double largest_gap = std::max(worst.largest_gap, found.largest_gap);
      if (found.error > worst.error) worst = found;
      worst.largest_gap = largest_gap;
    };
    Random random(0, RandomUse::synthetic, i);
    std::ranges::for_each(probe.sampled(samples, random), compare);
    for (int tried = 0; tried < kDirections && worst.error <= tolerance; ++tried) {
      // Well under the tolerance, since a fault in a few channels is a small share of the whole.
      if (const std::optional<int64_t> element = probe.suspect(Direction(random), tolerance / 5))
        compare(*element);
    }
  }
  return worst;
}

}  // namespace kiln::lab
