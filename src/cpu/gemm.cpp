#include "cpu/gemm.h"

namespace kiln::cpu {
namespace {

using kernels::ceil_div;

// Spreads its fetches over a product's blocks, and each block's steps. All at once they would stall the core.
class Prefetcher {
 public:
  Prefetcher(const Upcoming& upcoming, int64_t blocks, int64_t steps, const float* cached) : left_(upcoming) {
    if (left_.floats == 0) left_ = {.data = cached};
    if (left_.floats == left_.stride) left_ = {.data = left_.data, .floats = left_.floats * left_.rows};
    blocks_per_row_ = std::max<int64_t>(1, blocks / left_.rows);
    step_bytes_ = std::min<int64_t>(ceil_div(left_.floats * 4, blocks_per_row_ * steps), kLineFloats * 4);
  }

  void begin_block() {
    if (blocks_left_-- > 0) return;
    blocks_left_ = blocks_per_row_ - 1;
    next_ = reinterpret_cast<const char*>(left_.data);
    if (--left_.rows > 0) left_.data += left_.stride;
  }

  void step() {
    __builtin_prefetch(next_, 0, 2);
    next_ += step_bytes_;
  }

 private:
  Upcoming left_;
  int64_t blocks_per_row_;
  int64_t step_bytes_;
  int64_t blocks_left_ = 0;
  const char* next_ = nullptr;
};

struct Lookahead {
  Prefetcher first;
  Prefetcher second;
};

template <class Vector, int kRows, int kVectors, bool kTransposed>
void multiply_block(const Product& p, int64_t row, int64_t column, Lookahead& lookahead) {
  constexpr int kWidth = kLanes<Vector>;
  const int64_t row_step = kTransposed ? 1 : p.a_stride;
  const int64_t depth_step = kTransposed ? p.a_stride : 1;
  const float* a = p.a + row * row_step;
  const float* b = p.b + column;
  Vector sums[kRows][kVectors] = {};
  const auto add_term = [&] {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] += a[r * row_step] * load<Vector>(b + v * kWidth);
    }
    a += depth_step;
    b += p.b_stride;
  };
  lookahead.first.begin_block();
  lookahead.second.begin_block();
  for (int64_t pairs = p.depth / 2; pairs > 0; --pairs) {
    lookahead.first.step();
    add_term();
    lookahead.second.step();
    add_term();
  }
  if (p.depth % 2 != 0) add_term();
  const bool accumulate = p.accumulate;
  const int64_t c_stride = p.c_stride;
  float* c = p.c + row * c_stride + column;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r, c += c_stride) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      store(c + v * kWidth, accumulate ? sums[r][v] + load<Vector>(c + v * kWidth) : sums[r][v]);
  }
}

template <class Vector, int kVectors, bool kTransposed>
void multiply_panel(const Product& p, int64_t vectors, int64_t column, Lookahead& lookahead) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return multiply_panel<Vector, kVectors - 1, kTransposed>(p, vectors, column, lookahead);
  }
  int64_t row = 0;
  for (; row + kBlockRows <= p.rows; row += kBlockRows)
    multiply_block<Vector, kBlockRows, kVectors, kTransposed>(p, row, column, lookahead);
  for (; row + 2 <= p.rows; row += 2)
    multiply_block<Vector, 2, kVectors, kTransposed>(p, row, column, lookahead);
  if (row < p.rows) multiply_block<Vector, 1, kVectors, kTransposed>(p, row, column, lookahead);
}

template <bool kTransposed>
void multiply_panels(const Product& p) {
  with_vectors([&]<class Vector>() {
    constexpr int kMaxVectors = kLanes<Vector> / 4;
    const int64_t vectors = ceil_div(p.columns, kLanes<Vector>);
    const int64_t panels = ceil_div(vectors, kMaxVectors);
    const int64_t blocks = panels * (p.rows / kBlockRows + ceil_div(p.rows % kBlockRows, 2));
    const int64_t steps = ceil_div(p.depth, 2);
    Lookahead lookahead{{p.upcoming[0], blocks, steps, p.b}, {p.upcoming[1], blocks, steps, p.b}};
    for (int64_t panel = 0; panel < panels; ++panel) {
      // Of even widths, because a panel of one vector would wait for its own sums.
      const int64_t first = vectors * panel / panels;
      const int64_t width = vectors * (panel + 1) / panels - first;
      multiply_panel<Vector, kMaxVectors, kTransposed>(p, width, first * kLanes<Vector>, lookahead);
    }
  });
}

}  // namespace

void multiply(const Product& product) {
  product.a_transposed ? multiply_panels<true>(product) : multiply_panels<false>(product);
}

}  // namespace kiln::cpu
