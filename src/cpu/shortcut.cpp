// The backward passes around a shortcut that has a convolution and a batch norm of its own.
#include "cpu/panel.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

// Reads a tensor that holds only the sampled pixels as if it had zeros for the others.
class SampledReader {
 public:
  explicit SampledReader(const ShortcutGradientSums& k)
      : read_(k.matrix.dtype, k.dy2), sampled_(k.sampled), channels_(k.matrix.channels) {}

  const float* operator()(int64_t offset, int length) {
    if (sampled_.stride == 1) return read_(offset, length);
    const int count = std::min(length, channels_);
    auto pixel = static_cast<unsigned>(offset / channels_);
    for (int start = 0; start < length; start += count) {
      const int64_t row = sampled_.row_of(pixel++);
      if (row < 0) {
        std::fill_n(tile_ + start, count, 0.0F);
      } else {
        std::copy_n(read_(row * channels_ + offset % channels_, count), count, tile_ + start);
      }
    }
    return tile_;
  }

 private:
  alignas(64) float tile_[kTile];
  TileReader read_;
  Subsampling sampled_;
  int channels_;
};

// One of the two batch norms of a PairedNormGradient.
class NormGradient {
 public:
  struct Operands {
    const void* x;
    const float* mean;
    const float* scale;
    const float* corrections;
    void* dx;
  };

  NormGradient(const ChannelMatrix& matrix, const Panel& panel, const Operands& operands)
      : read_x_(matrix.dtype, operands.x), write_dx_(matrix.dtype, operands.dx) {
    panel.repeat(mean_, operands.mean);
    panel.repeat(scale_, operands.scale);
    panel.repeat(g_mean_, operands.corrections);
    panel.repeat(x_weight_, operands.corrections + matrix.channels);
  }

  void operator()(int64_t offset, int length, const float* g) {
    const float* x = read_x_(offset, length);
    write_dx_.each(offset, length, [&](int i) {
      return batch_norm_dx(g[i], x[i], mean_[i], scale_[i], g_mean_[i], x_weight_[i]);
    });
  }

 private:
  alignas(64) Panel::Vector mean_, scale_, g_mean_, x_weight_;
  TileReader read_x_;
  TileWriter write_dx_;
};

}  // namespace

void run(const ShortcutGradientSums& k) {
  const int width = k.matrix.width();
  for_panels(k.matrix, [&](const Panel& panel) {
    alignas(64) Panel::Vector mean, mean2, sum, weighted, weighted2, signs;
    panel.repeat(mean, k.mean);
    panel.repeat(mean2, k.mean2);
    for (Panel::Vector* zeros : {&sum, &weighted, &weighted2, &signs}) panel.repeat(*zeros, nullptr);
    TileReader read_x(k.matrix.dtype, k.x);
    TileReader read_x2(k.matrix.dtype, k.x2);
    TileReader read_dy(k.matrix.dtype, k.dy);
    SampledReader read_dy2(k);
    TileReader read_derivatives(k.matrix.dtype, k.derivatives);
    TileWriter write_g(k.matrix.dtype, k.g);
    const float slope = k.activation.parameter;
    panel.for_runs([&](int64_t offset, int length) {
      const float* x = read_x(offset, length);
      const float* x2 = read_x2(offset, length);
      const float* dy = read_dy(offset, length);
      const float* dy2 = read_dy2(offset, length);
      const auto add_run = [&](const auto& g_of) {
        write_g.each(offset, length, [&](int i) {
          const float g = g_of(i);
          sum[i] += g;
          weighted[i] += g * (x[i] - mean[i]);
          weighted2[i] += g * (x2[i] - mean2[i]);
          return g;
        });
      };
      if (k.activation.is<Rectifier>()) {
        if (k.mask != nullptr) unpack_signs(k.mask + offset / width, length, width, signs);
        add_run([&](int i) { return leak(dy[i] + dy2[i], signs[i] > 0, slope); });
      } else {
        const float* d = read_derivatives(offset, length);
        add_run([&](int i) { return gated(d[i], dy[i] + dy2[i]); });
      }
    });
    panel.store_partial(sum, 0, k.partials);
    panel.store_partial(weighted, 1, k.partials);
    if (k.partials2 == nullptr) return;
    panel.store_partial(sum, 0, k.partials2);
    panel.store_partial(weighted2, 1, k.partials2);
  });
}

void run(const PairedNormGradient& k) {
  for_panels(k.matrix, [&](const Panel& panel) {
    NormGradient first(k.matrix, panel, {k.x, k.mean, k.scale, k.corrections, k.dx});
    NormGradient second(k.matrix, panel, {k.x2, k.mean2, k.scale2, k.corrections2, k.dx2});
    TileReader read_g(k.matrix.dtype, k.g);
    panel.for_runs([&](int64_t offset, int length) {
      const float* g = read_g(offset, length);
      first(offset, length, g);
      second(offset, length, g);
    });
  });
}

}  // namespace kiln::kernels
