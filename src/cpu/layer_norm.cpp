#include "kernels/layer_norm.h"

#include <cmath>

#include "cpu/panel.h"
#include "cpu/simd.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

// Rows are short, and a multiple of this. A loop that the compiler vectorised would be mostly its remainder.
using Eight = Avx2;

float total(Eight v) { return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7])); }

// term(c) for each vector of a row, added up and divided by the row's length.
template <class Term>
float row_mean(int channels, float share, const Term& term) {
  Eight sum = {};
  for (int c = 0; c < channels; c += kLanes<Eight>) sum += term(c);
  return total(sum) * share;
}

// Each step goes through all the rows of a run, so that no row waits for its own sums.
class Normalizer {
 public:
  template <class Kernel>
  Normalizer(const Kernel& k, const Panel& panel)
      : channels_(k.matrix.channels), share_(1 / static_cast<float>(channels_)), epsilon_(k.epsilon) {
    panel.repeat(bias_, k.bias);
  }

  void operator()(const float* x, int length) {
    const int channels = channels_;
    for (int start = 0; start < length; start += channels) {
      const auto biased = [&](int c) { return load<Eight>(x + start + c) + load<Eight>(bias_ + c); };
      const float mean = row_mean(channels, share_, biased);
      for (int c = 0; c < channels; c += kLanes<Eight>) store(centred + start + c, biased(c) - mean);
    }
    int rows = 0;
    for (const float* row = centred; row < centred + length; row += channels)
      inverse[rows++] =
          row_mean(channels, share_, [&](int c) { return load<Eight>(row + c) * load<Eight>(row + c); });
#pragma omp simd
    for (int row = 0; row < rows; ++row) inverse[row] = 1 / std::sqrt(inverse[row] + epsilon_);
  }

  alignas(64) Panel::Vector centred;
  float inverse[kTile / kLanes<Eight>];  // Of each row's deviation.

 private:
  alignas(64) Panel::Vector bias_;
  int channels_;
  float share_;
  float epsilon_;
};

}  // namespace

void run(const LayerNorm& kernel) {
  for_panels(kernel.matrix, [&](const Panel& panel) {
    const LayerNorm k = kernel;
    Normalizer norm(k, panel);
    TileReader read_x(k.matrix.dtype, k.x);
    TileWriter write_y(k.matrix.dtype, k.y);
    panel.for_runs([&](int64_t offset, int length) {
      norm(read_x(offset, length), length);
      write_y(offset, length, [&](float* y) {
        for (int start = 0, row = 0; start < length; start += k.matrix.channels, ++row) {
          for (int c = 0; c < k.matrix.channels; c += kLanes<Eight>) {
            const Eight n = load<Eight>(norm.centred + start + c) * norm.inverse[row];
            store(y + start + c, n * load<Eight>(k.gamma + c) + load<Eight>(k.beta + c));
          }
        }
      });
    });
  });
}

void run(const LayerNormGradient& k) {
  const int groups = row_groups(k.matrix);
  parallel_for(groups, [&](int64_t group) {
    const int channels = k.matrix.channels;
    const float share = 1 / static_cast<float>(channels);
    const Panel panel(k.matrix, static_cast<int>(group), groups, 0);
    Normalizer norm(k, panel);
    alignas(64) Panel::Vector gamma, d_bias, d_gamma, d_beta;
    panel.repeat(gamma, k.gamma);
    for (Panel::Vector* zeros : {&d_bias, &d_gamma, &d_beta}) panel.repeat(*zeros, nullptr);
    TileReader read_x(k.matrix.dtype, k.x);
    TileReader read_dy(k.matrix.dtype, k.dy);
    TileWriter write_dx(k.matrix.dtype, k.dx);
    const auto add = [](float* sums, Eight term) { store(sums, load<Eight>(sums) + term); };

    panel.for_runs([&](int64_t offset, int length) {
      norm(read_x(offset, length), length);
      const float* dy = read_dy(offset, length);
      write_dx(offset, length, [&](float* dx) {
        for (int start = 0, row = 0; start < length; start += channels, ++row) {
          const float r = norm.inverse[row];
          const auto n = [&](int c) { return load<Eight>(norm.centred + start + c) * r; };
          const auto h = [&](int c) { return load<Eight>(dy + start + c) * load<Eight>(gamma + c); };
          const float h_mean = row_mean(channels, share, h);
          const float slope = row_mean(channels, share, [&](int c) { return h(c) * n(c); });
          for (int c = 0; c < channels; c += kLanes<Eight>) {
            const Eight value = (h(c) - h_mean - n(c) * slope) * r;
            add(d_bias + c, value);
            add(d_gamma + c, load<Eight>(dy + start + c) * n(c));
            add(d_beta + c, load<Eight>(dy + start + c));
            store(dx + start + c, value);
          }
        }
      });
    });
    for (const auto& [sums, partials] :
         {std::pair(d_bias, k.d_bias), {d_gamma, k.d_gamma}, {d_beta, k.d_beta}}) {
      if (partials != nullptr) std::copy_n(sums, channels, partials + group * channels);
    }
  });
}

}  // namespace kiln::kernels
