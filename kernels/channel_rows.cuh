// How a kernel walks a ChannelMatrix. Thread x and grid y run along the channels, so a warp reads whole
// 128-byte lines at any channel count; grid x, which has no 65,535 limit, runs along the rows.
#pragma once

#include "kernels/channelwise.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {

/// The grid is the matrix's row groups at any width, as the partial sums are counted by those.
template <int Width>
LaunchShape down_the_rows(const ChannelMatrix& matrix) {
  const int vectors = matrix.channels / Width;
  const int columns = std::min(vectors, ChannelMatrix::kMaxColumns);
  return {dim3(matrix.row_groups(), static_cast<unsigned>(ceil_div(vectors, columns))),
          dim3(columns, ChannelMatrix::kThreads / columns)};
}

template <int Width>
__device__ int first_channel() {
  return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * Width;
}

__device__ inline int64_t first_offset(const ChannelMatrix& matrix, int channel) {
  return (static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y) * matrix.channels + channel;
}

__device__ inline int64_t row_step(const ChannelMatrix& matrix) {
  return static_cast<int64_t>(gridDim.x) * blockDim.y * matrix.channels;
}

/// Calls use(offset, fetch(offset)) for this thread's rows. Fetching `Depth` rows before using any keeps
/// enough bytes in flight to fill the memory bus. The compiler cannot do that itself: outputs may alias
/// inputs.
template <int Depth, class Fetch, class Use>
__device__ void for_rows(const ChannelMatrix& matrix, int channel, Fetch fetch, Use use) {
  const int64_t step = row_step(matrix);
  const int64_t end = matrix.rows * matrix.channels;
  int64_t offset = first_offset(matrix, channel);
  for (; offset + (Depth - 1) * step < end; offset += Depth * step) {
    decltype(fetch(offset)) fetched[Depth];
#pragma unroll
    for (int i = 0; i < Depth; ++i) fetched[i] = fetch(offset + i * step);
#pragma unroll
    for (int i = 0; i < Depth; ++i) use(offset + i * step, fetched[i]);
  }
  for (; offset < end; offset += step) use(offset, fetch(offset));
}

/// The same for a `use` that is too long to repeat: each row is fetched while the one before it is used.
template <class Fetch, class Use>
__device__ void for_rows_one_ahead(const ChannelMatrix& matrix, int channel, Fetch fetch, Use use) {
  const int64_t step = row_step(matrix);
  const int64_t end = matrix.rows * matrix.channels;
  int64_t offset = first_offset(matrix, channel);
  if (offset >= end) return;
  for (auto next = fetch(offset); offset < end; offset += step) {
    const auto current = next;
    if (offset + step < end) next = fetch(offset + step);
    use(offset, current);
  }
}

/// Both at once, for a long `use` of few operands: `Depth` rows are fetched together, and then queue for it.
template <int Depth, class Fetch, class Use>
__device__ void for_queued_rows(const ChannelMatrix& matrix, int channel, Fetch fetch, Use use) {
  const int64_t step = row_step(matrix);
  const int64_t end = matrix.rows * matrix.channels;
  for (int64_t offset = first_offset(matrix, channel); offset < end;) {
    decltype(fetch(offset)) queue[Depth];
#pragma unroll
    for (int i = 0; i < Depth; ++i) queue[i] = fetch(offset + i * step < end ? offset + i * step : offset);
#pragma unroll 1
    for (int turn = 0; turn < Depth && offset < end; ++turn, offset += step) {
      use(offset, queue[0]);
#pragma unroll
      for (int i = 1; i < Depth; ++i) queue[i - 1] = queue[i];
    }
  }
}

}  // namespace kiln::kernels
