// The keypoint losses. Maps are `dtype`; all arithmetic is fp32. Each loss divides by a count over the whole
// batch, so its gradient takes a second launch. Gradients are gathered, a thread an element, so points that
// share a cell need no atomics.
#pragma once

#include "kernels/common.h"
#include "kiln/keypoint_losses.h"

namespace kiln::kernels {

struct Cell {
  int image;
  int row;
  int column;
  int channel;
};

/// Maps are [batch, height, width, channels], and targets [batch, instances, types].
struct PointGrid {
  int batch;
  int height;
  int width;
  int types;
  int instances;

  KILN_HOST_DEVICE int64_t elements(int channels) const { return int64_t{batch} * height * width * channels; }
  KILN_HOST_DEVICE int64_t point(int image, int instance, int type) const {
    return (int64_t{image} * instances + instance) * types + type;
  }
  KILN_HOST_DEVICE bool holds(const PointTarget& at) const {
    return at.labelled() && at.row >= 0 && at.row < height && at.column >= 0 && at.column < width;
  }
  KILN_HOST_DEVICE int64_t element(int image, const PointTarget& at, int channels) const {
    return ((int64_t{image} * height + at.row) * width + at.column) * channels;
  }
  /// A tensor has fewer than 2^31 elements, so the divisions are 32-bit.
  KILN_HOST_DEVICE Cell cell(int64_t element, int channels) const {
    const int pixel = static_cast<int>(element) / channels;
    return {pixel / width / height, pixel / width % height, pixel % width,
            static_cast<int>(element) % channels};
  }
};

/// One element of the heatmap, and its part in the focal loss.
class FocalTerm {
 public:
  KILN_HOST_DEVICE FocalTerm(float logit, Cell cell, const PointGrid& grid, const PointTarget* points,
                             int regions, const IgnoredRegion* ignored) {
    float heat = 0;
    for (int n = 0; n < grid.instances; ++n)
      heat = fmaxf(heat, points[grid.point(cell.image, n, cell.channel)].heat_at(cell.column, cell.row));
    is_peak_ = heat == 1;
    weight_ = (1 - heat) * (1 - heat) * (1 - heat) * (1 - heat);
    for (int r = 0; r < regions; ++r) {
      if (ignored[int64_t{cell.image} * regions + r].holds(cell.column, cell.row)) weight_ = 0;
    }
    if (is_peak_) weight_ = 1;

    // The logit of 1 - 1e-5. The comparison lets a NaN through to the overflow check.
    constexpr float kLimit = 11.512915F;
    const float clamped = fabsf(logit) > kLimit ? copysignf(kLimit, logit) : logit;
    const float odds_of_wrong = expf(is_peak_ ? -clamped : clamped);
    wrong_ = odds_of_wrong / (1 + odds_of_wrong);
    surprise_ = log1pf(odds_of_wrong);
  }

  KILN_HOST_DEVICE bool is_peak() const { return is_peak_; }
  KILN_HOST_DEVICE float loss() const { return weight_ * wrong_ * wrong_ * surprise_; }
  /// The derivative of `loss` by the clamped logit. Were it 0 beyond the clamp, one long step that sent every
  /// logit there would end all learning.
  KILN_HOST_DEVICE float slope() const {
    return (is_peak_ ? -weight_ : weight_) * wrong_ * wrong_ * (wrong_ + 2 * (1 - wrong_) * surprise_);
  }

 private:
  bool is_peak_;
  float weight_;
  float wrong_;     // The probability given to the wrong answer.
  float surprise_;  // -ln(1 - wrong_)
};

struct FocalSums {
  float loss = 0;
  float peaks = 0;
};

struct FocalLoss {
  static constexpr const char* kName = "focal_loss";
  static constexpr int kPartSize = 2048;
  DType dtype;
  PointGrid grid;
  int regions;  ///< Of each image.
  const void* logits;
  const PointTarget* points;
  const IgnoredRegion* ignored;
  FocalSums* parts;  ///< Scratch, one for each kPartSize elements.
  unsigned* ticket;  ///< See last_block.cuh.
  float* loss;
  float* divisor;  ///< The number of peaks, or 1 if there are none.

  KILN_HOST_DEVICE int64_t count() const { return grid.elements(grid.types); }
  KILN_HOST_DEVICE int64_t part_count() const { return ceil_div(count(), kPartSize); }

  KILN_HOST_DEVICE void add(FocalSums& sums, int64_t element, float logit) const {
    const FocalTerm term(logit, grid.cell(element, grid.types), grid, points, regions, ignored);
    sums.loss += term.loss();
    sums.peaks += term.is_peak() ? 1 : 0;
  }

  KILN_HOST_DEVICE void finish(FocalSums total) const {
    *divisor = fmaxf(total.peaks, 1);
    *loss = total.loss / *divisor;
  }
};

struct FocalGradient {
  static constexpr const char* kName = "focal_gradient";
  DType dtype;
  PointGrid grid;
  int regions;
  const void* logits;
  const PointTarget* points;
  const IgnoredRegion* ignored;
  const float* divisor;
  const float* d_loss;
  void* d_logits;  ///< May be `logits`.

  KILN_HOST_DEVICE float gradient(int64_t element, float logit) const {
    const FocalTerm term(logit, grid.cell(element, grid.types), grid, points, regions, ignored);
    return term.slope() * (*d_loss / *divisor);
  }
};

struct InstanceEmbedding {
  float mean;
  float points;  ///< How many are labelled. With none, the instance does not count.
};

/// The derivatives of the pull and the push by one point's embedding, and of the sum of absolute errors by
/// its offsets. Only those of labelled points are written.
struct PointSlopes {
  float pull;
  float push;
  float offset[2];
};

struct PointSums {
  float pull = 0;
  float push = 0;
  float offset_errors = 0;
  float points = 0;
};

/// Pull, push and offset. It reads the maps at the points alone, and leaves the gradient no need of them.
/// `read(map, element)` is the back end's way to an fp32 value.
struct PointLosses {
  static constexpr const char* kName = "point_losses";
  DType dtype;
  PointGrid grid;
  const void* embeddings;
  const void* offsets;
  const PointTarget* points;
  InstanceEmbedding* means;  ///< Scratch, [batch, instances].
  PointSums* images;         ///< Scratch, one a sample.
  unsigned* ticket;          ///< See last_block.cuh.
  PointSlopes* slopes;       ///< One a target.
  float* pull;
  float* push;
  float* offset;
  float* offset_divisor;

  KILN_HOST_DEVICE InstanceEmbedding* means_of(int image) const {
    return means + int64_t{image} * grid.instances;
  }

  /// The first pass. Returns whether the instance counts.
  template <class Read>
  KILN_HOST_DEVICE bool find_mean(int image, int instance, const Read& read) const {
    float sum = 0;
    float count = 0;
    for (int type = 0; type < grid.types; ++type) {
      const PointTarget& point = points[grid.point(image, instance, type)];
      if (!grid.holds(point)) continue;
      sum += read(embeddings, grid.element(image, point, grid.types) + type);
      count += 1;
    }
    means_of(image)[instance] = {sum / fmaxf(count, 1), count};
    return count > 0;
  }

  /// The second, once the image's means are all known, and that `present` of its instances count.
  template <class Read>
  KILN_HOST_DEVICE void add(PointSums& sums, int image, int instance, float present, const Read& read) const {
    const InstanceEmbedding own = means_of(image)[instance];
    if (own.points == 0) return;
    const float per_instance = 1 / (present * static_cast<float>(grid.batch));
    float own_push = 0;  // Summed apart: a crowd's thousands of pairs would round away in one running sum.
    float push_slope = 0;
    for (int n = 0; n < grid.instances; ++n) {
      const InstanceEmbedding other = means_of(image)[n];
      if (n == instance || other.points == 0) continue;
      const float gap = own.mean - other.mean;
      const float term = expf(-gap * gap) * per_instance / (2 * (present - 1));
      own_push += term;
      push_slope -= 4 * gap * term / own.points;  // The pair counts in both orders.
    }
    sums.push += own_push;
    for (int type = 0; type < grid.types; ++type) {
      const int64_t index = grid.point(image, instance, type);
      const PointTarget& point = points[index];
      if (!grid.holds(point)) continue;
      const float gap = read(embeddings, grid.element(image, point, grid.types) + type) - own.mean;
      const float x_error = read(offsets, grid.element(image, point, 2)) - point.x;
      const float y_error = read(offsets, grid.element(image, point, 2) + 1) - point.y;
      sums.pull += gap * gap * per_instance / own.points;
      sums.offset_errors += fabsf(x_error) + fabsf(y_error);
      sums.points += 1;
      // The gaps sum to zero, so nothing reaches the pull by way of the mean.
      slopes[index] = {2 * gap * per_instance / own.points, push_slope, {sign(x_error), sign(y_error)}};
    }
  }

  KILN_HOST_DEVICE void finish(PointSums total) const {
    *pull = total.pull;
    *push = total.push;
    *offset_divisor = 2 * (total.points + 1e-4F);
    *offset = total.offset_errors / *offset_divisor;
  }

  /// 0 and NaN stay as they are.
  KILN_HOST_DEVICE static float sign(float x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
};

/// Spreads the slopes over the two maps. The gradient of a term that the loss does not use is left out.
struct PointGradients {
  static constexpr const char* kName = "point_gradients";
  DType dtype;
  PointGrid grid;
  const PointTarget* points;
  const PointSlopes* slopes;
  const float* offset_divisor;
  const float* d_pull;
  const float* d_push;
  const float* d_offset;
  void* d_embeddings;
  void* d_offsets;

  KILN_HOST_DEVICE float of_embedding(int64_t element) const {
    const Cell cell = grid.cell(element, grid.types);
    float sum = 0;
    for (int n = 0; n < grid.instances; ++n) {
      const int64_t index = grid.point(cell.image, n, cell.channel);
      if (!points[index].is_at(cell.column, cell.row)) continue;
      if (d_pull != nullptr) sum += *d_pull * slopes[index].pull;
      if (d_push != nullptr) sum += *d_push * slopes[index].push;
    }
    return sum;
  }

  KILN_HOST_DEVICE float of_offset(int64_t element) const {
    if (d_offset == nullptr) return 0;
    const Cell cell = grid.cell(element, 2);
    float sum = 0;
    for (int64_t index = grid.point(cell.image, 0, 0); index < grid.point(cell.image + 1, 0, 0); ++index) {
      if (points[index].is_at(cell.column, cell.row)) sum += slopes[index].offset[cell.channel];
    }
    return sum * (*d_offset / *offset_divisor);
  }
};

void run(const FocalLoss& kernel);
void run(const FocalGradient& kernel);
void run(const PointLosses& kernel);
void run(const PointGradients& kernel);

void enqueue(const FocalLoss& kernel, CudaStream stream);
void enqueue(const FocalGradient& kernel, CudaStream stream);
void enqueue(const PointLosses& kernel, CudaStream stream);
void enqueue(const PointGradients& kernel, CudaStream stream);

}  // namespace kiln::kernels
