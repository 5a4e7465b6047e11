#include "lab/piece_rig.h"

#include <algorithm>
#include <cmath>

#include "engine/synthetic.h"

namespace kiln::lab {
namespace {

Interval around(const Init& init) {
  if (init.kind == Init::Kind::constant) return {init.scale - 0.5, init.scale + 0.5};
  const double bound = init.scale * (init.kind == Init::Kind::normal ? kUnitInterval.high : 1);
  return {-bound, bound};
}

}  // namespace

PieceRig::PieceRig(Device& device, const Piece& piece, PieceProgram compiled)
    : compiled_(std::move(compiled)), rig_(device, compiled_.program) {
  if (!compiled_.reads_batch) return;
  const SyntheticBatch batch(device, *piece.workload->task, piece.workload->batch);
  for (size_t i = 0; i < batch.inputs().size(); ++i) {
    const Span& span = compiled_.program.inputs[i];
    device.copy_now(rig_.address(span), batch.inputs()[i], span.bytes);
  }
}

void PieceRig::fill(Interval range, const PieceProgram& like) {
  uint64_t seed = 0;
  const auto draw = [&](const Array& array, Interval from, const Array& twin) {
    rig_[array].fill_random(from.low, from.high, ++seed, twin.dtype);
  };
  for (size_t i = 0; i < compiled_.inputs.size(); ++i) {
    const PieceProgram::Input& input = compiled_.inputs[i];
    draw(input.values, input.init ? around(*input.init) : range, like.inputs.at(i).values);
  }
  for (size_t i = 0; i < compiled_.results.size(); ++i) {
    for (const Array& term : compiled_.results[i].seeds) {
      // A loss's gradient is the loss scale, which is never near 0.
      draw(term, rig_[term].count == 1 ? Interval{64, 128} : kUnitInterval, like.results.at(i).values);
    }
  }
}

std::vector<std::vector<float>> PieceRig::read_results() {
  std::vector<std::vector<float>> results;
  results.reserve(compiled_.results.size());
  for (const PieceProgram::Result& result : compiled_.results) results.push_back(rig_[result.values].read());
  return results;
}

PieceRig::Values PieceRig::run() {
  rig_.run();
  Values values{read_results(), {}};
  for (const PieceProgram::Input& input : compiled_.inputs)
    values.gradients.push_back(input.gradient ? rig_[*input.gradient].read() : std::vector<float>());
  return values;
}

WeightedChange PieceRig::difference_quotient(const DeviceArray& input, int64_t element, float step,
                                             const std::vector<std::vector<float>>& seeds) {
  Device& device = rig_.device();
  std::byte* address = input.data + element * sizeof(float);
  float value = 0;
  device.copy_now(&value, address, sizeof value);
  const auto results_at = [&](float moved) {
    device.copy_now(address, &moved, sizeof moved);
    rig_.run(kForward);
    return read_results();
  };
  const auto below = results_at(value - step);
  const auto above = results_at(value + step);
  device.copy_now(address, &value, sizeof value);

  const double width = double{value + step} - double{value - step};
  WeightedChange quotient{0, 0};
  for (size_t i = 0; i < seeds.size(); ++i) {
    const WeightedChange change = weighted_change(below[i], above[i], seeds[i]);
    quotient = {quotient.sum + change.sum / width, quotient.rounding + change.rounding / width};
  }
  return quotient;
}

PieceRig::Disagreement PieceRig::compare_with_differences(int64_t samples, double tolerance) {
  const Values values = run();
  std::vector<std::vector<float>> seeds;
  for (size_t i = 0; i < values.results.size(); ++i) {
    std::vector<float>& sum = seeds.emplace_back(values.results[i].size());
    for (const Array& term : compiled_.results[i].seeds)
      std::ranges::transform(sum, rig_[term].read(), sum.begin(), std::plus());
  }

  Disagreement worst;
  for (size_t i = 0; i < compiled_.inputs.size(); ++i) {
    if (!compiled_.inputs[i].is_trained) continue;
    const DeviceArray input = rig_[compiled_.inputs[i].values];
    const std::vector<float>& gradient = values.gradients[i];
    const double largest = largest_error(gradient, std::vector<float>(gradient.size()));
    const int64_t count = std::min(samples, input.count);
    for (int64_t sample = 1; sample <= count; ++sample) {
      const int64_t element = sample * input.count / count - 1;
      Disagreement found{INFINITY, i, element, gradient.empty() ? 0 : gradient[element], NAN};
      for (const float step : {0x1p-7F, 0x1p-9F, 0x1p-11F, 0x1p-13F}) {
        const WeightedChange quotient = difference_quotient(input, element, step, seeds);
        const double gap = std::abs(quotient.sum - found.gradient) - quotient.rounding;
        const double error = gap <= 0 ? 0 : gap / std::max(largest, std::abs(quotient.sum));
        if (error < found.error) found = {error, i, element, found.gradient, quotient.sum};
        if (found.error <= tolerance) break;
      }
      if (found.error > worst.error) worst = found;
    }
  }
  return worst;
}

}  // namespace kiln::lab
