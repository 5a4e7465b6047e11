// Local response normalisation across channels: y = x * energy^-beta, where a channel's energy is
// k + alpha * the sum of x^2 over the channels within `radius` of it.
#pragma once

#include "kernels/common.h"

namespace kiln::kernels {

struct ResponseWindow {
  DType dtype;
  int64_t rows;
  int channels;
  int radius;
  float alpha;
  float beta;
  float k;

  /// The sum of term(channel) over the window around `centre`.
  template <class Term>
  KILN_HOST_DEVICE float sum(int centre, Term term) const {
    const int end = centre + radius < channels ? centre + radius + 1 : channels;
    float total = 0;
    for (int channel = centre > radius ? centre - radius : 0; channel < end; ++channel)
      total += term(channel);
    return total;
  }

  template <class Row>
  KILN_HOST_DEVICE float energy(int centre, Row x) const {
    return k + alpha * sum(centre, [&](int channel) { return x(channel) * x(channel); });
  }

  KILN_HOST_DEVICE float gain(float energy) const { return exp2f(-beta * log2f(energy)); }

  /// What a channel's output passes back to each input of its window, per unit of that input.
  KILN_HOST_DEVICE float pull(float x, float dy, float energy) const {
    return -2 * alpha * beta * x * dy * gain(energy) / energy;
  }
};

struct ResponseNorm {
  static constexpr const char* kName = "response_norm";
  ResponseWindow window;
  const void* x;
  void* y;
};

/// dx = dy * gain + x * the window's sum of pulls. The energies are computed again, and not stored.
struct ResponseNormGradient {
  static constexpr const char* kName = "response_norm_gradient";
  ResponseWindow window;
  const void* x;
  const void* dy;
  void* dx;
};

void run(const ResponseNorm& kernel);
void run(const ResponseNormGradient& kernel);

void enqueue(const ResponseNorm& kernel, CudaStream stream);
void enqueue(const ResponseNormGradient& kernel, CudaStream stream);

}  // namespace kiln::kernels
