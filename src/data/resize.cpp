#include "data/resize.h"

#include <algorithm>
#include <cmath>

namespace kiln::data {
namespace {

// Leaves room in 32 bits for 8-bit values, a sign and the overshoot of the cubic.
constexpr int kMaxShift = 22;

double filter_weight(Interpolation filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Interpolation::bilinear) return std::max(1 - x, 0.0);
  // Keys' cubic with a = -1/2.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

int nearest(double value) { return static_cast<int>(std::lround(value)); }

bool is_whole(double value) { return value == static_cast<int>(value); }

}  // namespace

double filter_radius(Interpolation filter, double scale) {
  return (filter == Interpolation::bilinear ? 1 : 2) * std::max(scale, 1.0);
}

void Resizer::compute_taps(Axis axis, Taps& taps) {
  const double scale = axis.length / axis.outputs;
  const double radius = filter_radius(filter_, scale);
  const double squeeze = 1 / std::max(scale, 1.0);
  taps.stride = (static_cast<int>(2 * radius) + 1 + Taps::kGroup) / Taps::kGroup * Taps::kGroup;
  taps.first.resize(axis.outputs);
  taps.count.resize(axis.outputs);
  exact_weights_.assign(static_cast<size_t>(axis.outputs) * taps.stride, 0.0);

  double largest = 0;
  for (int i = 0; i < axis.outputs; ++i) {
    const double centre = axis.start + ((axis.reversed ? axis.outputs - 1 - i : i) + 0.5) * scale;
    const int first = std::max(nearest(centre - radius), 0);
    const int count = std::min(nearest(centre + radius), axis.inputs) - first;
    double* weights = &exact_weights_[static_cast<size_t>(i) * taps.stride];
    double total = 0;
    for (int k = 0; k < count; ++k) {
      weights[k] = filter_weight(filter_, (first + k + 0.5 - centre) * squeeze);
      total += weights[k];
    }
    for (int k = 0; k < count; ++k) largest = std::max(largest, weights[k] /= total);
    taps.first[i] = first;
    taps.count[i] = count;
  }

  // As many fraction bits as the largest weight leaves in 16.
  taps.shift = kMaxShift;
  while (std::ldexp(largest, taps.shift) >= INT16_MAX) --taps.shift;
  taps.weights.resize(exact_weights_.size());
  std::ranges::transform(exact_weights_, taps.weights.begin(), [one = 1 << taps.shift](double weight) {
    return static_cast<int16_t>(weight * one + std::copysign(0.5, weight));
  });
}

void Resizer::resize(ImageView from, Box box, MutableView to, bool flip) {
  if (box.width == to.width && box.height == to.height && is_whole(box.left) && is_whole(box.top)) {
    const Rect part{static_cast<int>(box.left), static_cast<int>(box.top), to.width, to.height};
    return copy(from.crop(part), to, flip);
  }
  const MutableView narrow = narrow_.reset({to.width, from.height, to.channels});
  compute_taps({from.width, box.left, box.width, to.width, flip}, taps_);
  passes_.horizontal(from, taps_, narrow);
  compute_taps({from.height, box.top, box.height, to.height, false}, taps_);
  passes_.vertical(narrow, taps_, to);
}

}  // namespace kiln::data
