#include "kernels/gate.h"

#include "cpu/activation.h"
#include "cpu/panel.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

// A panel of one part of one image, and the scale and shift that every pass begins with.
class ImagePanel : public Panel {
 public:
  template <class Kernel>
  ImagePanel(const Kernel& k, int64_t part, int first_channel)
      : Panel(k.matrices.each, static_cast<int>(part % k.matrices.parts()), k.matrices.parts(),
              first_channel),
        part_(part),
        image_(part / k.matrices.parts()),
        each_(k.matrices.each),
        inner_(k.inner) {
    repeat(scale, k.scale, 1);
    repeat(shift, k.shift);
  }

  template <class Body>
  void for_runs(const Body& body) const {
    Panel::for_runs(
        [&](int64_t offset, int length) { body(image_ * each_.rows * each_.channels + offset, length); });
  }

  const float* of_image(const float* table) const { return row_of(table, image_); }
  const float* of_part(const float* table) const { return row_of(table, part_); }

  /// To a table that has `rows` for each part, if it is given.
  void store_part(const Vector& run, float* table, int rows = 1, int row = 0) const {
    if (table != nullptr) store_sums(run, row_of(table, part_ * rows + row));
  }

  /// Calls body(i, a, inner') for each place of a run.
  template <class Body>
  void activated(const float* x, int length, const Body& body) const {
    inner_.visit([&](auto f) {
#pragma omp simd
      for (int i = 0; i < length; ++i) {
        const float z = scale_shift(x[i], scale[i], shift[i]);
        body(i, f(z), f.derivative(z));
      }
    });
  }

  alignas(64) Vector scale, shift;

 private:
  template <class T>
  T* row_of(T* table, int64_t row) const {
    return table != nullptr ? table + row * each_.channels : nullptr;
  }

  int64_t part_;
  int64_t image_;
  ChannelMatrix each_;
  Activation inner_;
};

template <class Kernel, class Body>
void for_image_panels(const Kernel& k, const Body& body) {
  parallel_for(int64_t{k.matrices.images} * k.matrices.parts(), [&](int64_t part) {
    for (int first = 0; first < k.matrices.each.channels; first += kTile) body(ImagePanel(k, part, first));
  });
}

}  // namespace

void run(const ImageSums& k) {
  for_image_panels(k, [&](const ImagePanel& panel) {
    alignas(64) Panel::Vector sums;
    panel.repeat(sums, nullptr);
    TileReader read_x(k.matrices.each.dtype, k.x);
    const float square = k.squares ? 1 : 0;
    panel.for_runs([&](int64_t offset, int length) {
      panel.activated(read_x(offset, length), length,
                      [&](int i, float a, float) { sums[i] += a * (a * square + (1 - square)); });
    });
    panel.store_part(sums, k.sums);
  });
}

void run(const GateImages& k) {
  const DType dtype = k.matrices.each.dtype;
  for_image_panels(k, [&](const ImagePanel& panel) {
    alignas(64) Panel::Vector gate, offsets;
    panel.repeat(gate, panel.of_image(k.gate));
    panel.repeat(offsets, k.offset);
    TileReader read_x(dtype, k.x);
    TileReader read_residual(dtype, k.residual);
    TileWriter write_y(dtype, k.y);
    panel.for_runs([&](int64_t offset, int length) {
      const float* x = read_x(offset, length);
      const float* residual = read_residual(offset, length);
      write_y(offset, length, [&](float* y) {
        panel.activated(x, length, [&](int i, float a, float) {
          y[i] = scale_shift(a, gate[i], offsets[i]) + residual[i];
        });
        activate(k.outer, y, y, length);
      });
    });
  });
}

void run(const GateSums& k) {
  const DType dtype = k.matrices.each.dtype;
  for_image_panels(k, [&](const ImagePanel& panel) {
    alignas(64) Panel::Vector outer, mean, gate, offsets, d_gate, d_offset, direct[2], pooled[2];
    panel.repeat(mean, k.mean);
    panel.repeat(gate, panel.of_image(k.gate));
    panel.repeat(offsets, k.offset);
    for (Panel::Vector* zeros : {&outer, &d_gate, &d_offset, direct, direct + 1, pooled, pooled + 1})
      panel.repeat(*zeros, nullptr);
    TileReader read_x(dtype, k.x);
    TileReader read_residual(dtype, k.residual);
    TileReader read_dy(dtype, k.dy);
    TileReader read_dy2(dtype, k.dy2);
    TileWriter write_g(dtype, k.g);
    const PoolingSlope pooling(k.squares);

    const auto through_tail = [&](const float* x, int64_t offset, int length) {
      const float* residual = read_residual(offset, length);
      const float* dy = read_dy(offset, length);
      const float* dy2 = read_dy2(offset, length);
      if (!is_identity(k.outer))
        panel.activated(x, length, [&](int i, float a, float) {
          outer[i] = scale_shift(a, gate[i], offsets[i]) + residual[i];
        });
      derivative(k.outer, outer, outer, length);
      write_g.each(offset, length, [&](int i) { return outer[i] = gated(outer[i], dy[i] + dy2[i]); });
      return outer;
    };
    panel.for_runs([&](int64_t offset, int length) {
      const float* x = read_x(offset, length);
      const bool has_tail = k.g != nullptr || k.dy2 != nullptr || !is_identity(k.outer);
      const float* g = has_tail ? through_tail(x, offset, length) : read_dy(offset, length);
      panel.activated(x, length, [&](int i, float a, float inner) {
        const float through = gated(inner, g[i]);
        const float slope = inner * pooling(a);
        const float centred = x[i] - mean[i];
        d_gate[i] += g[i] * a;
        d_offset[i] += g[i];
        direct[0][i] += through;
        direct[1][i] += through * centred;
        pooled[0][i] += slope;
        pooled[1][i] += slope * centred;
      });
    });
    panel.store_part(d_gate, k.d_gate);
    panel.store_part(d_offset, k.d_offset);
    for (int which = 0; which < 2; ++which) {
      panel.store_part(direct[which], k.direct, 2, which);
      panel.store_part(pooled[which], k.pooled, 2, which);
    }
  });
}

void run(const GateGradient& k) {
  const ChannelMatrix& each = k.matrices.each;
  for_image_panels(k, [&](const ImagePanel& panel) {
    alignas(64) Panel::Vector mean, g_mean, x_weight, gate, d_sums;
    panel.repeat(mean, k.mean);
    panel.repeat(g_mean, k.corrections);
    panel.repeat(x_weight, k.corrections != nullptr ? k.corrections + each.channels : nullptr);
    panel.repeat(gate, panel.of_image(k.gate));
    panel.repeat(d_sums, panel.of_part(k.d_sums));
    TileReader read_x(each.dtype, k.x);
    TileReader read_g(each.dtype, k.g);
    TileWriter write_dx(each.dtype, k.dx);
    const PoolingSlope pooling(k.squares);
    panel.for_runs([&](int64_t offset, int length) {
      const float* x = read_x(offset, length);
      const float* g = read_g(offset, length);
      write_dx(offset, length, [&](float* dx) {
        panel.activated(x, length, [&](int i, float a, float inner) {
          const float da = g[i] * gate[i] + d_sums[i] * pooling(a);
          dx[i] = batch_norm_dx(gated(inner, da), x[i], mean[i], panel.scale[i], g_mean[i], x_weight[i]);
        });
      });
    });
  });
}

}  // namespace kiln::kernels
