#include "standin/convolution.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

namespace kiln::standin {
namespace {

float dot(const float* a, const float* b, int64_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(float* sum, float scale, const float* values, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sum[i] += scale * values[i];
}

/// Calls visit(tap, pixel of x) for each tap of the filter that falls inside the image, when the filter
/// is placed for one pixel of y.
void for_each_tap(const Convolution& convolution, int64_t output_pixel, const auto& visit) {
  const auto& [x, w, y] = convolution.tensors;
  const Window& window = convolution.window;
  const int64_t image = output_pixel / (y.sizes[1] * y.sizes[2]);
  const int64_t top = output_pixel / y.sizes[2] % y.sizes[1] * window.stride[0] - window.pad_before[0];
  const int64_t left = output_pixel % y.sizes[2] * window.stride[1] - window.pad_before[1];
  const int64_t taps = w.sizes[1] * w.sizes[2];
  for (int64_t r = 0; r < w.sizes[1]; ++r) {
    for (int64_t s = 0; s < w.sizes[2]; ++s) {
      const int64_t row = top + r * window.dilation[0];
      const int64_t column = left + s * window.dilation[1];
      if (row < 0 || row >= x.sizes[1] || column < 0 || column >= x.sizes[2]) continue;
      const int64_t tap = r * w.sizes[2] + s;
      visit(window.flipped ? taps - 1 - tap : tap, (image * x.sizes[1] + row) * x.sizes[2] + column);
    }
  }
}

/// Adds what one pixel of y and one group contribute to the output. `patch` is the part of x under the
/// filter, laid out as a filter is, which turns every pass into long loops over adjacent floats.
void accumulate(const Convolution& convolution, int64_t pixel, int64_t group, std::vector<float>& patch,
                std::array<std::vector<float>, 3>& packed) {
  const int64_t channels = convolution.tensors[kX].sizes[3];
  const int64_t depth = convolution.tensors[kW].sizes[3];
  const int64_t all_filters = convolution.tensors[kW].sizes[0];
  const int64_t filters = all_filters / convolution.groups();
  const int64_t length = std::ssize(patch);
  float* x = &packed[kX][group * depth];
  float* w = &packed[kW][group * filters * length];
  float* y = &packed[kY][pixel * all_filters + group * filters];

  std::ranges::fill(patch, 0.0f);
  if (convolution.pass == Pass::data_gradient) {
    for (int64_t k = 0; k < filters; ++k) add_scaled(patch.data(), y[k], w + k * length, length);
    for_each_tap(convolution, pixel, [&](int64_t tap, int64_t at) {
      add_scaled(x + at * channels, 1, &patch[tap * depth], depth);
    });
    return;
  }
  for_each_tap(convolution, pixel,
               [&](int64_t tap, int64_t at) { std::copy_n(x + at * channels, depth, &patch[tap * depth]); });
  if (convolution.pass == Pass::forward) {
    for (int64_t k = 0; k < filters; ++k) y[k] = dot(patch.data(), w + k * length, length);
  } else {
    for (int64_t k = 0; k < filters; ++k) add_scaled(w + k * length, y[k], patch.data(), length);
  }
}

}  // namespace

void convolve(const Convolution& convolution, const std::array<void*, 3>& data,
              const Arithmetic& arithmetic) {
  const Role output = convolution.output();
  std::array<std::vector<float>, 3> packed;
  for (const Role role : {kX, kW, kY}) {
    const Layout& layout = convolution.tensors[role];
    packed[role] = role == output ? std::vector<float>(layout.count()) : gather(layout, data[role]);
    if (arithmetic.tf32) round_to_tf32(packed[role]);
  }

  const int64_t filters = convolution.tensors[kW].sizes[0];
  std::vector<int64_t> pixels(packed[kY].size() / filters);
  std::iota(pixels.begin(), pixels.end(), 0);
  if (arithmetic.shuffle_seed) std::ranges::shuffle(pixels, std::mt19937_64(*arithmetic.shuffle_seed));

  std::vector<float> patch(packed[kW].size() / filters);
  for (const int64_t pixel : pixels) {
    for (int64_t group = 0; group < convolution.groups(); ++group) {
      accumulate(convolution, pixel, group, patch, packed);
    }
  }
  if (arithmetic.plant_infinity) packed[output][0] = std::numeric_limits<float>::infinity();
  scatter(packed[output], convolution.alpha, convolution.beta, convolution.tensors[output], data[output]);
}

}  // namespace kiln::standin
