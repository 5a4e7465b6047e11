#include "kernels/channelwise.h"

#include <cstring>

#include "cpu/tile.h"
#include "kernels/channel_totals.h"

namespace kiln::cpu {
namespace {

using kernels::ChannelMatrix;

// Enough to occupy any number of threads, and fixed by the shape so that sums do not depend on that number.
int row_groups(const ChannelMatrix& matrix) {
  constexpr int64_t kMinElements = 32768;
  constexpr int kMaxGroups = 192;
  return static_cast<int>(std::clamp<int64_t>(matrix.rows * matrix.channels / kMinElements, 1,
                                              std::min(kMaxGroups, matrix.row_groups())));
}

// One group of rows, across at most kTile channels. Narrow rows are taken several at a time, with the
// per-channel vectors repeated to match, so the inner loops are long at any channel count.
class Panel {
 public:
  using Vector = float[kTile];

  Panel(const ChannelMatrix& matrix, int group, int groups, int first_channel)
      : matrix_(matrix),
        group_(group),
        begin_(matrix.rows * group / groups),
        end_(matrix.rows * (group + 1) / groups),
        first_(first_channel),
        channels_(std::min(kTile, matrix.channels - first_channel)),
        rows_per_run_(channels_ == matrix.channels ? std::max(1, kRunLength / channels_) : 1) {}

  /// Lays out this panel's part of a per-channel vector as a run sees it.
  void repeat(Vector& run, const float* vector, float absent = 0) const {
    for (int row = 0; row < rows_per_run_; ++row) {
      float* copy = run + row * channels_;
      vector != nullptr ? std::copy_n(vector + first_, channels_, copy)
                        : std::fill_n(copy, channels_, absent);
    }
  }

  /// Calls body(offset, length) for each contiguous run.
  template <class Body>
  void for_runs(const Body& body) const {
    for (int64_t row = begin_; row < end_; row += rows_per_run_) {
      body(row * matrix_.channels + first_,
           static_cast<int>(std::min<int64_t>(rows_per_run_, end_ - row)) * channels_);
    }
  }

  void store_partial(const Vector& run, int which, float* partials) const {
    float* partial = partials + (int64_t{2} * group_ + which) * matrix_.channels + first_;
    std::copy_n(run, channels_, partial);
    for (int row = 1; row < rows_per_run_; ++row) {
      for (int c = 0; c < channels_; ++c) partial[c] += run[row * channels_ + c];
    }
  }

 private:
  static constexpr int kRunLength = 512;

  ChannelMatrix matrix_;
  int group_;
  int64_t begin_;
  int64_t end_;
  int first_;
  int channels_;
  int rows_per_run_;
};

template <class Body>
void for_panels(const ChannelMatrix& matrix, const Body& body) {
  const int groups = row_groups(matrix);
  parallel_for(groups, [&](int64_t group) {
    for (int first = 0; first < matrix.channels; first += kTile)
      body(Panel(matrix, static_cast<int>(group), groups, first));
  });
}

// A run's mask is `width` planes over length / width bytes: element b * bytes + j is bit b of byte j.
// Packing and unpacking then never cross vector lanes.
void pack_signs(const float* y, int length, int width, uint8_t* mask) {
  const int bytes = length / width;
  alignas(64) uint32_t bits[kTile];
  std::fill_n(bits, bytes, 0);
  for (int b = 0; b < width; ++b) {
    for (int j = 0; j < bytes; ++j) bits[j] |= y[b * bytes + j] > 0 ? 1U << b : 0;
  }
  for (int j = 0; j < bytes; ++j) mask[j] = static_cast<uint8_t>(bits[j]);
}

void unpack_signs(const uint8_t* mask, int length, int width, float* signs) {
  const int bytes = length / width;
  alignas(64) int32_t bits[kTile];
  for (int j = 0; j < bytes; ++j) bits[j] = mask[j];
  for (int b = 0; b < width; ++b) {
    for (int j = 0; j < bytes; ++j) signs[b * bytes + j] = static_cast<float>(bits[j] & 1 << b);
  }
}

template <class Kernel>
void total_by_channel(const Kernel& k) {
  constexpr int kBlock = 256;
  const int channels = k.matrix.channels;
  const int groups = k.partials != nullptr ? row_groups(k.matrix) : 0;
  parallel_for(kernels::ceil_div(channels, kBlock), [&](int64_t block) {
    const int first = static_cast<int>(block) * kBlock;
    const int count = std::min(kBlock, channels - first);
    double sums[2][kBlock] = {};
    for (int row = 0; row < 2 * groups; ++row) {
      for (int c = 0; c < count; ++c) sums[row % 2][c] += k.partials[int64_t{row} * channels + first + c];
    }
    for (int c = 0; c < count; ++c) k.finish(first + c, {sums[0][c], sums[1][c]});
  });
}

}  // namespace

void run(const kernels::ChannelMoments& k) {
  convert(k.matrix.dtype, k.x, DType::fp32, k.pivot, k.matrix.channels);
  for_panels(k.matrix, [&](const Panel& panel) {
    alignas(64) Panel::Vector pivot, sum, squares;
    panel.repeat(pivot, k.pivot);
    panel.repeat(sum, nullptr);
    panel.repeat(squares, nullptr);
    TileReader read_x(k.matrix.dtype, k.x);
    panel.for_runs([&](int64_t offset, int length) {
      const float* x = read_x(offset, length);
#pragma omp simd
      for (int i = 0; i < length; ++i) {
        const float d = x[i] - pivot[i];
        sum[i] += d;
        squares[i] += d * d;
      }
    });
    panel.store_partial(sum, 0, k.partials);
    panel.store_partial(squares, 1, k.partials);
  });
}

void run(const kernels::ChannelAffine& k) {
  const int width = k.matrix.width();
  for_panels(k.matrix, [&](const Panel& panel) {
    alignas(64) Panel::Vector scale, shift;
    panel.repeat(scale, k.scale, 1);
    panel.repeat(shift, k.shift);
    TileReader read_x(k.matrix.dtype, k.x);
    TileReader read_residual(k.matrix.dtype, k.residual);
    TileWriter write_y(k.matrix.dtype, k.y);
    const float slope = k.slope;
    panel.for_runs([&](int64_t offset, int length) {
      const float* x = read_x(offset, length);
      const float* residual = read_residual(offset, length);
      write_y(offset, length, [&](float* y) {
#pragma omp simd
        for (int i = 0; i < length; ++i) {
          y[i] = kernels::activate(kernels::scale_shift(x[i], scale[i], shift[i]) + residual[i], slope);
        }
        if (k.mask != nullptr) pack_signs(y, length, width, k.mask + offset / width);
      });
    });
  });
}

void run(const kernels::ChannelGradientSums& k) {
  const int width = k.matrix.width();
  for_panels(k.matrix, [&](const Panel& panel) {
    alignas(64) Panel::Vector mean, scale, shift, sum, weighted, unpacked;
    // Unpacked mask bits stand in for x where the signs are formed, under a scale of 1 and no shift.
    const bool masked = k.mask != nullptr;
    panel.repeat(scale, masked ? nullptr : k.scale, 1);
    panel.repeat(shift, masked ? nullptr : k.shift);
    panel.repeat(mean, k.mean);
    panel.repeat(sum, nullptr);
    panel.repeat(weighted, nullptr);
    TileReader read_x(k.matrix.dtype, k.x);
    TileReader read_dy(k.matrix.dtype, k.dy);
    TileReader read_dy2(k.matrix.dtype, k.dy2);
    TileWriter write_g(k.matrix.dtype, k.g);
    const float slope = k.slope;
    panel.for_runs([&](int64_t offset, int length) {
      const float* x = read_x(offset, length);
      const float* dy = read_dy(offset, length);
      const float* dy2 = read_dy2(offset, length);
      if (masked) unpack_signs(k.mask + offset / width, length, width, unpacked);
      const float* sign = masked ? unpacked : x;
      write_g.each(offset, length, [&](int i) {
        const float g =
            kernels::leak(dy[i] + dy2[i], kernels::scale_shift(sign[i], scale[i], shift[i]) > 0, slope);
        sum[i] += g;
        weighted[i] += g * (x[i] - mean[i]);
        return g;
      });
    });
    panel.store_partial(sum, 0, k.partials);
    panel.store_partial(weighted, 1, k.partials);
  });
}

void run(const kernels::BatchNormGradient& k) {
  for_panels(k.matrix, [&](const Panel& panel) {
    alignas(64) Panel::Vector mean, scale, shift, g_mean, x_weight;
    panel.repeat(mean, k.mean);
    panel.repeat(scale, k.scale);
    panel.repeat(shift, k.shift);
    panel.repeat(g_mean, k.corrections);
    panel.repeat(x_weight, k.corrections + k.matrix.channels);
    TileReader read_x(k.matrix.dtype, k.x);
    TileReader read_dy(k.matrix.dtype, k.dy);
    TileWriter write_dx(k.matrix.dtype, k.dx);
    const float slope = k.slope;
    panel.for_runs([&](int64_t offset, int length) {
      const float* x = read_x(offset, length);
      const float* dy = read_dy(offset, length);
      write_dx.each(offset, length, [&](int i) {
        const float g = kernels::leak(dy[i], kernels::scale_shift(x[i], scale[i], shift[i]) > 0, slope);
        return kernels::batch_norm_dx(g, x[i], mean[i], scale[i], g_mean[i], x_weight[i]);
      });
    });
  });
}

void run(const kernels::RawMoments& k) { total_by_channel(k); }
void run(const kernels::BatchNormCoefficients& k) { total_by_channel(k); }
void run(const kernels::AffineGradients& k) { total_by_channel(k); }

}  // namespace kiln::cpu
