// How the loops over a ChannelMatrix share it out.
#pragma once

#include "cpu/tile.h"
#include "kernels/channelwise.h"

namespace kiln::cpu {

// Enough to occupy any number of threads, and fixed by the shape so that sums do not depend on that number.
inline int row_groups(const kernels::ChannelMatrix& matrix) {
  constexpr int64_t kMinElements = 32768;
  constexpr int kMaxGroups = 192;
  if (matrix.groups > 0) return matrix.groups;
  return static_cast<int>(std::clamp<int64_t>(matrix.rows * matrix.channels / kMinElements, 1,
                                              std::min(kMaxGroups, matrix.row_groups())));
}

// One group of rows, across at most kTile channels. Narrow rows are taken several at a time, with the
// per-channel vectors repeated to match, so the inner loops are long at any channel count.
class Panel {
 public:
  using Vector = float[kTile];

  Panel(const kernels::ChannelMatrix& matrix, int group, int groups, int first_channel)
      : matrix_(matrix),
        group_(group),
        begin_(matrix.rows * group / groups),
        end_(matrix.rows * (group + 1) / groups),
        first_(first_channel),
        channels_(std::min(kTile, matrix.channels - first_channel)),
        rows_per_run_(channels_ == matrix.channels ? std::max(1, kRunLength / channels_) : 1) {}

  int64_t end_row() const { return end_; }
  int rows_per_run() const { return rows_per_run_; }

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
    store_sums(run, partials + (int64_t{2} * group_ + which) * matrix_.channels);
  }

  /// Adds a run's rows up, into this panel's part of a per-channel vector.
  void store_sums(const Vector& run, float* vector) const {
    float* partial = vector + first_;
    std::copy_n(run, channels_, partial);
    for (int row = 1; row < rows_per_run_; ++row) {
      for (int c = 0; c < channels_; ++c) partial[c] += run[row * channels_ + c];
    }
  }

 private:
  static constexpr int kRunLength = 512;

  kernels::ChannelMatrix matrix_;
  int group_;
  int64_t begin_;
  int64_t end_;
  int first_;
  int channels_;
  int rows_per_run_;
};

template <class Body>
void for_panels(const kernels::ChannelMatrix& matrix, const Body& body) {
  const int groups = row_groups(matrix);
  parallel_for(groups, [&](int64_t group) {
    for (int first = 0; first < matrix.channels; first += kTile)
      body(Panel(matrix, static_cast<int>(group), groups, first));
  });
}

// A run's mask is `width` planes over length / width bytes: element b * bytes + j is bit b of byte j.
// Packing and unpacking then never cross vector lanes.
inline void pack_signs(const float* y, int length, int width, uint8_t* mask) {
  const int bytes = length / width;
  alignas(64) uint32_t bits[kTile];
  std::fill_n(bits, bytes, 0);
  for (int b = 0; b < width; ++b) {
    for (int j = 0; j < bytes; ++j) bits[j] |= y[b * bytes + j] > 0 ? 1U << b : 0;
  }
  for (int j = 0; j < bytes; ++j) mask[j] = static_cast<uint8_t>(bits[j]);
}

inline void unpack_signs(const uint8_t* mask, int length, int width, float* signs) {
  const int bytes = length / width;
  alignas(64) int32_t bits[kTile];
  for (int j = 0; j < bytes; ++j) bits[j] = mask[j];
  for (int b = 0; b < width; ++b) {
    for (int j = 0; j < bytes; ++j) signs[b * bytes + j] = static_cast<float>(bits[j] & 1 << b);
  }
}

}  // namespace kiln::cpu
