// The arithmetic of the cuDNN double.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "standin/numbers.h"

namespace kiln::standin {

enum class Pass : uint8_t { forward, data_gradient, weight_gradient };

/// How the filter moves over the image. Pairs are height, width.
struct Window {
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> dilation;
  std::array<int64_t, 2> pad_before;
  std::array<int64_t, 2> pad_after;
  /// A true convolution, as opposed to a cross-correlation.
  bool flipped;
};

/// Indices of the three tensors. In a backward pass, some of them hold gradients.
enum Role : uint8_t { kX, kW, kY };

struct Convolution {
  Pass pass;
  Window window;
  /// Sizes are N, H, W, C for x; K, R, S, C / groups for w; and N, P, Q, K for y.
  std::array<Layout, 3> tensors;
  float alpha;
  float beta;

  Role output() const { return pass == Pass::forward ? kY : pass == Pass::data_gradient ? kX : kW; }
  int64_t groups() const { return tensors[kX].sizes[3] / tensors[kW].sizes[3]; }
  int64_t multiplications() const { return tensors[kY].count() * tensors[kW].count() / tensors[kW].sizes[0]; }
};

struct Arithmetic {
  bool tf32 = false;
  /// Sums in a random order, as atomics do.
  std::optional<uint64_t> shuffle_seed;
  bool plant_infinity = false;
};

void convolve(const Convolution& convolution, const std::array<void*, 3>& data, const Arithmetic& arithmetic);

}  // namespace kiln::standin
