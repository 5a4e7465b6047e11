// Each thread multiplies a band of rows into its L2 cache, and the pass reads it from there.
#include "cpu/products.h"

#include <omp.h>

#include <array>

#include "cpu/gemm.h"
#include "cpu/onednn.h"
#include "cpu/stages.h"
#include "cpu/tail_panels.h"

namespace kiln::cpu {
namespace {

using kernels::ChannelMatrix;

// A product's operands, and its places in the workspace.
class BandedProduct {
 public:
  struct Operands {
    const void* left;
    const void* filter;
    int depth;
    bool depth_first;  // Whether the filter is [depth, channels].
  };

  // Adds the stage that lays the filter out for `multiply`.
  BandedProduct(Stages& stages, const ChannelMatrix& matrix, const Operands& operands)
      : matrix_(matrix),
        operands_(operands),
        filter_stride_(padded_stride(matrix.channels)),
        band_rows_(band_rows_for(matrix)),
        floats_each_(band_rows_ * (matrix.channels + padded_stride(operands.depth))),
        filter_(stages.scratch(sizeof(float) * operands.depth * filter_stride_)),
        bands_(
            stages.scratch(operands.depth > 0 ? sizeof(float) * omp_get_max_threads() * floats_each_ : 0)) {
    if (operands.depth == 0) return;
    const Place stored = stages.as_type(operands.filter, int64_t{operands.depth} * matrix.channels,
                                        matrix.dtype, DType::fp32, false);
    stages.then([self = *this, stored, at = stages.resolver()] {
      self.lay_out(static_cast<const float*>(at(stored)), static_cast<float*>(at(self.filter_)));
    });
  }

  // For one panel. `next` is what the pass reads beside the product, to be fetched behind the arithmetic.
  auto reader(const Panel& panel, const auto& at, std::array<const void*, 2> next) const {
    const auto* filter = static_cast<const float*>(at(filter_));
    float* band = static_cast<float*>(at(bands_)) + omp_get_thread_num() * floats_each_;
    return [=, this, end = panel.end_row(), first = -band_rows_](int64_t offset, int /*length*/) mutable {
      if (const int64_t row = offset / matrix_.channels; row >= first + band_rows_) {
        first = row;
        multiply_band(first, std::min(band_rows_, end - first), filter, band, next);
      }
      return static_cast<const float*>(band + (offset - first * matrix_.channels));
    };
  }

 private:
  // Whole runs of a panel, and whole blocks of `multiply`.
  static int64_t band_rows_for(const ChannelMatrix& matrix) {
    constexpr int64_t kLeastRows = 48;
    const int64_t grain = kBlockRows * Panel(matrix, 0, 1, 0).rows_per_run();
    return kernels::ceil_div(kLeastRows, grain) * grain;
  }

  void lay_out(const float* stored, float* laid) const {
    const int depth = operands_.depth;
    const int channels = matrix_.channels;
    parallel_for(channels / kLineFloats, [&](int64_t line) {
      for (int k = 0; k < depth; ++k) {
        for (int64_t c = line * kLineFloats; c < (line + 1) * kLineFloats; ++c)
          laid[k * filter_stride_ + c] = stored[operands_.depth_first ? k * channels + c : c * depth + k];
      }
    });
  }

  Upcoming rows_of(const void* tensor, int64_t first, int64_t count, int64_t length) const {
    const auto row_bytes = static_cast<int64_t>(length * size_of(matrix_.dtype));
    if (tensor == nullptr || first + count > matrix_.rows) return {};
    return {static_cast<const std::byte*>(tensor) + first * row_bytes, count * row_bytes};
  }

  void multiply_band(int64_t first, int64_t rows, const float* filter, float* band,
                     std::array<const void*, 2> next) const {
    const int depth = operands_.depth;
    const int channels = matrix_.channels;
    const float* left = static_cast<const float*>(operands_.left) + first * depth;
    if (matrix_.dtype != DType::fp32) {
      float* widened = band + band_rows_ * channels;
      widen(matrix_.dtype, static_cast<const uint16_t*>(operands_.left) + first * depth, widened,
            static_cast<int>(rows * depth));
      left = widened;
    }
    const int64_t blocks = kernels::ceil_div(depth, kDepthBlock);
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t begin = block * kDepthBlock;
      // Each block of the depth fetches its share of the rows.
      const int64_t from = first + rows * block / blocks;
      const int64_t count = first + rows * (block + 1) / blocks - from;
      multiply({.rows = rows,
                .columns = channels,
                .depth = std::min(kDepthBlock, depth - begin),
                .a = left + begin,
                .a_stride = depth,
                .b = filter + begin * filter_stride_,
                .b_stride = filter_stride_,
                .c = band,
                .c_stride = channels,
                .accumulate = block > 0,
                .upcoming = {rows_of(next[0], from, count, channels),
                             next[1] != nullptr ? rows_of(next[1], from, count, channels)
                                                : rows_of(operands_.left, from + rows, count, depth)}});
    }
  }

  ChannelMatrix matrix_;
  Operands operands_;
  int64_t filter_stride_;
  int64_t band_rows_;
  int64_t floats_each_;
  Place filter_;
  Place bands_;
};

}  // namespace

bool runs_product(const kernels::ProductProblem& problem) {
  const int channels = problem.result().channels;
  return vector_lanes() > 0 && channels % kLineFloats == 0 && channels <= kTile && !problem.pools;
}

bool prefers_product(const kernels::ProductProblem& problem) {
  return compute_type(problem.shape.dtype) == DType::fp32 && !problem.narrows();
}

Launch prepare_product(const kernels::ProductAffine& call, Workspace& workspace) {
  const kernels::ChannelAffine pass = call.pass;
  Stages stages(workspace);
  const BandedProduct first(stages, pass.matrix, {call.left, call.filter, call.depth, false});
  const BandedProduct second(stages, pass.matrix, {call.left2, call.filter2, call.depth2, false});
  stages.then([=, is_pair = call.depth2 > 0, at = stages.resolver()] {
    for_panels(pass.matrix, [&](const Panel& panel) {
      auto read_x = first.reader(panel, at, {pass.residual, is_pair ? nullptr : pass.y});
      auto read_second = second.reader(panel, at, {pass.y});
      TileReader read_stored(pass.matrix.dtype, pass.residual);
      const auto read_residual = [&](int64_t offset, int length) {
        return is_pair ? read_second(offset, length) : read_stored(offset, length);
      };
      affine_panel(pass, panel, read_x, read_residual);
    });
  });
  return stages.build();
}

Launch prepare_product(const kernels::ProductSums& call, Workspace& workspace) {
  const kernels::ShortcutGradientSums pass = call.pass;
  Stages stages(workspace);
  const BandedProduct product(stages, pass.matrix, {call.left, call.filter, call.depth, true});
  stages.then([=, at = stages.resolver()] {
    for_panels(pass.matrix, [&](const Panel& panel) {
      auto read_dy = product.reader(panel, at, {pass.sampled.skips() ? pass.g : pass.dy2, pass.x});
      shortcut_sums_panel(pass, panel, read_dy);
    });
  });
  return stages.build();
}

}  // namespace kiln::cpu
