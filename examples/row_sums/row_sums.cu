#include "kiln/custom_op.h"
#include "kiln/error.h"
#include "row_sums.h"

namespace {

using kiln::Input;
using kiln::Output;

// With no `enqueue`, a thread runs this formula for its own row. A warp's 32 loads are then a row apart.
struct RowSum {
  static constexpr const char* kName = "row_sum";
  int columns;

  KILN_HOST_DEVICE float operator()(int64_t row, Input x) const {
    float sum = 0;
    for (int column = 0; column < columns; ++column) sum += x[row * columns + column];
    return sum;
  }
};

#ifdef KILN_GPU_SOURCE
using namespace kiln::kernels;

// A warp a row, so that its loads are adjacent. Each lane loads `Width` elements at a time.
template <class T, int Width>
__global__ void row_sum_kernel(Output y, Input x, int columns) {
  const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / 32;
  const int lane = static_cast<int>(threadIdx.x % 32);
  if (row >= y.count) return;  // The whole warp leaves, so no shuffle waits for it.
  float sum = 0;
  for (int column = lane * Width; column < columns; column += 32 * Width) {
    const Pack<T, Width> values = load<T, Width>(x.data, row * columns + column);
    for (int i = 0; i < Width; ++i) sum += values[i];
  }
  for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_down_sync(0xFFFFFFFF, sum, apart);
  if (lane == 0) static_cast<T*>(y.data)[row] = static_cast<T>(sum);
}
#endif

struct WarpRowSum : RowSum {
  int block;
  bool is_wide;

#ifdef KILN_GPU_SOURCE
  void enqueue(CudaStream stream, Output y, Input x) const {
    const LaunchShape shape{dim3(ceil_div(32 * y.count, block)), dim3(block)};
    // It picks the widest load, up to 16 bytes, that divides its second argument.
    with_vector(x.dtype, is_wide ? columns : 1, [&]<class T, int Width>() {
      launch(row_sum_kernel<T, Width>, shape, stream, y, x, columns);
    });
  }
#endif
};

template <class Kernel>
kiln::Tensor over_rows(const Kernel& kernel, kiln::Tensor x) {
  return kiln::custom_op(kernel, kiln::Shape{x.shape()[0]}, x);
}

kiln::Tensor over_warps(kiln::Tensor x, int block, bool is_wide) {
  if (block < 32 || block > 1024 || block % 32 != 0)
    throw kiln::Error("a block is 1 to 32 whole warps of 32 threads");
  return over_rows(WarpRowSum{{x.channels()}, block, is_wide}, x);
}

}  // namespace

kiln::Tensor naive_row_sums(kiln::Tensor x) { return over_rows(RowSum{x.channels()}, x); }
kiln::Tensor warp_row_sums(kiln::Tensor x, int block) { return over_warps(x, block, false); }
kiln::Tensor wide_row_sums(kiln::Tensor x, int block) { return over_warps(x, block, true); }
