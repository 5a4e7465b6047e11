// The counting task's views and loss; kiln/counting.h defines them. Arithmetic is fp32.
#pragma once

#include "kernels/common.h"
#include "kiln/counting.h"

namespace kiln::kernels {

/// An image's reduction, and its four quarters.
inline constexpr int kViews = 5;

struct CountingViews {
  static constexpr const char* kName = "counting_views";
  DType dtype;
  int64_t batch;
  int height, width;  ///< Of a view.
  int channels;
  int y_channels;  ///< Any more than `channels` are zeros.
  const void* images;
  const Reduction* methods;
  void* y;

  /// How far a method reaches: output i draws on inputs 2i + 1 - reach to 2i + reach.
  KILN_HOST_DEVICE static int reach(Reduction method) {
    return method == Reduction::lanczos ? 5 : method == Reduction::bicubic ? 2 : 1;
  }

  /// Of input 2i + `offset` in output i, before the weights are scaled to sum to 1.
  KILN_HOST_DEVICE static float weight(Reduction method, int offset) {
    const int ring =
        offset > 0 ? offset - 1 : -offset;  // The distance from the output's centre, less a half.
    if (method == Reduction::nearest) return offset == 1 ? 1 : 0;
    if (method == Reduction::bicubic) return ring == 0 ? 9 : -1;
    if (method != Reduction::lanczos) return 1;
    // sinc(u) * sinc(u / 5)
    return ring == 0   ? 0.62619935F
           : ring == 1 ? -0.18215680F
           : ring == 2 ? 0.08105695F
           : ring == 3 ? -0.03345737F
                       : 0.00773086F;
  }

  /// One value of `y`. read(offset) gives one of `images`.
  template <class Read>
  KILN_HOST_DEVICE float value(int64_t view, int row, int column, int channel, Read read) const {
    if (channel >= channels) return 0;
    const int64_t image = view % batch;
    const auto at = [&](int i, int j) {
      return read(((image * 2 * height + i) * 2 * width + j) * channels + channel);
    };
    if (const int quarter = static_cast<int>(view / batch) - 1; quarter >= 0)
      return at(quarter / 2 * height + row, quarter % 2 * width + column);

    const Reduction method = methods[image];
    float sum = 0;
    float total_weight = 0;
    for (int down = 1 - reach(method); down <= reach(method); ++down) {
      for (int across = 1 - reach(method); across <= reach(method); ++across) {
        const int i = 2 * row + down;
        const int j = 2 * column + across;
        if (i < 0 || i >= 2 * height || j < 0 || j >= 2 * width) continue;
        const float share = weight(method, down) * weight(method, across);
        sum += share * at(i, j);
        total_weight += share;
      }
    }
    return sum / total_weight;
  }
};

/// One feature of a pair of images.
struct PairFeature {
  float d_x, d_y, t_x, t_y;
};

/// Over a pair's features.
struct PairSums {
  float matching = 0;
  float dy_tx = 0;
  float dx_ty = 0;
  float dx_dy = 0;
  float reduced = 0;
  float tiles = 0;

  KILN_HOST_DEVICE void add(const PairFeature& f) {
    const auto square = [](float x) { return x * x; };
    matching += square(f.d_x - f.t_x) + square(f.d_y - f.t_y);
    dy_tx += square(f.d_y - f.t_x);
    dx_ty += square(f.d_x - f.t_y);
    dx_dy += square(f.d_x - f.d_y);
    reduced += f.d_x + f.d_y;
    tiles += f.t_x + f.t_y;
  }
};

/// The loss, its gradient and what is logged of it, in one launch.
struct CountingLoss {
  static constexpr const char* kName = "counting_loss";
  DType dtype;
  int pairs;
  int features;
  float margin;
  const void* counts;
  const float* d_loss;  ///< Scalar; given together with `d_counts`.
  void* d_counts;
  PairSums* sums;    ///< Scratch, one a pair.
  unsigned* ticket;  ///< See last_block.cuh.
  float* loss;
  float* matching;
  float* hinge;
  float* reduced_mean;
  float* tile_mean;
  float* distance_dy_tx;
  float* distance_dx_ty;
  float* distance_dx_dy;

  /// Where a feature lies in `counts`; `half` is 0 for x and 1 for y.
  KILN_HOST_DEVICE int64_t offset(int view, int half, int pair, int feature) const {
    return (int64_t{2 * view + half} * pairs + pair) * features + feature;
  }

  template <class Read>
  KILN_HOST_DEVICE PairFeature gather(int pair, int feature, Read read) const {
    PairFeature f{read(offset(0, 0, pair, feature)), read(offset(0, 1, pair, feature)), 0, 0};
    for (int view = 1; view < kViews; ++view) {
      f.t_x += read(offset(view, 0, pair, feature));
      f.t_y += read(offset(view, 1, pair, feature));
    }
    return f;
  }

  /// Calls write(offset, gradient) for one feature of all ten views.
  template <class Write>
  KILN_HOST_DEVICE void scatter(int pair, int feature, const PairFeature& f, const PairSums& own,
                                Write write) const {
    const float factor = 2 * *d_loss / static_cast<float>(pairs);
    const float push_yx = own.dy_tx < margin ? f.d_y - f.t_x : 0;
    const float push_xy = own.dx_ty < margin ? f.d_x - f.t_y : 0;
    write(offset(0, 0, pair, feature), factor * (f.d_x - f.t_x - push_xy));
    write(offset(0, 1, pair, feature), factor * (f.d_y - f.t_y - push_yx));
    for (int view = 1; view < kViews; ++view) {
      write(offset(view, 0, pair, feature), factor * (f.t_x - f.d_x + push_yx));
      write(offset(view, 1, pair, feature), factor * (f.t_y - f.d_y + push_xy));
    }
  }

  /// Writes the scalars, from sums_of(0) .. sums_of(pairs - 1). They are few, so one thread adds them up.
  template <class SumsOf>
  KILN_HOST_DEVICE void finish(SumsOf sums_of) const {
    PairSums total;
    float shortfall = 0;
    for (int pair = 0; pair < pairs; ++pair) {
      const PairSums own = sums_of(pair);
      total = {total.matching + own.matching, total.dy_tx + own.dy_tx,     total.dx_ty + own.dx_ty,
               total.dx_dy + own.dx_dy,       total.reduced + own.reduced, total.tiles + own.tiles};
      shortfall += fmaxf(0, margin - own.dy_tx) + fmaxf(0, margin - own.dx_ty);
    }
    const auto count = static_cast<float>(pairs);
    const float per_view = 2 * count * static_cast<float>(features);
    *loss = (total.matching + shortfall) / count;
    *matching = total.matching / count;
    *hinge = shortfall / count;
    *reduced_mean = total.reduced / per_view;
    *tile_mean = total.tiles / (4 * per_view);
    *distance_dy_tx = total.dy_tx / count;
    *distance_dx_ty = total.dx_ty / count;
    *distance_dx_dy = total.dx_dy / count;
  }
};

void run(const CountingViews& kernel);
void run(const CountingLoss& kernel);

void enqueue(const CountingViews& kernel, CudaStream stream);
void enqueue(const CountingLoss& kernel, CudaStream stream);

}  // namespace kiln::kernels
