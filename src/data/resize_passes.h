// The two passes of a separable resize, in fixed point. Every implementation gives the same bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "data/image.h"

namespace kiln::data {

/// Along one axis, output i is the sum over k of weights_of(i)[k] * input[first[i] + k], shifted right.
struct Taps {
  static constexpr int kGroup = 4;

  std::vector<int> first;
  std::vector<int> count;
  std::vector<int16_t> weights;
  int stride = 0;  ///< Weights stored for each output: a multiple of kGroup, filled up with zeros.
  int shift = 0;

  const int16_t* weights_of(int output) const { return &weights[static_cast<size_t>(output) * stride]; }
  int rounding() const { return 1 << (shift - 1); }
};

struct ResizePasses {
  void (*horizontal)(ImageView from, const Taps& taps, MutableView to);
  void (*vertical)(ImageView from, const Taps& taps, MutableView to);
};

const ResizePasses& portable_passes();

/// The fastest that this processor can run.
const ResizePasses& best_passes();

}  // namespace kiln::data
