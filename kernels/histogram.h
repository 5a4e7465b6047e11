// Histograms of many tensors in one launch, so that a log needs no copy of the weights or gradients.
#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

/// A tensor's place in a flat buffer, in elements.
struct Stretch {
  int64_t offset;
  int64_t count;
};

/// Of a tensor's finite values, in equal bins from the least to the greatest.
struct Histogram {
  static constexpr int kBins = 32;
  float min;
  float max;
  double sum;
  double sum_of_squares;
  int32_t counts[kBins];

  KILN_HOST_DEVICE static bool is_counted(float value) { return fabsf(value) < INFINITY; }

  KILN_HOST_DEVICE static int bin_of(float value, float min, float max) {
    // Halved, so that the differences cannot overflow.
    const float width = max / 2 - min / 2;
    return width > 0 ? static_cast<int>(fminf((value / 2 - min / 2) / width * kBins, kBins - 1)) : 0;
  }
};

/// Reads each tensor twice: for its range, and for its counts.
struct Histograms {
  static constexpr const char* kName = "histograms";
  DType dtype;
  int tensors;
  const Stretch* stretches;
  const void* values;
  Histogram* histograms;
};

void run(const Histograms& kernel);
void enqueue(const Histograms& kernel, CudaStream stream);

}  // namespace kiln::kernels
