#include "cpu/gemm.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace kiln::cpu {
namespace {

using kernels::ceil_div;

// Spreads its fetches over a product's blocks, and each block's steps. All at once they would stall the core.
class Prefetcher {
 public:
  Prefetcher(const Upcoming& upcoming, int64_t blocks, int64_t steps, const float* cached) : left_(upcoming) {
    if (left_.bytes == 0) left_ = {.data = cached};
    if (left_.bytes == left_.stride) left_ = {.data = left_.data, .bytes = left_.bytes * left_.rows};
    blocks_per_row_ = std::max<int64_t>(1, blocks / left_.rows);
    step_bytes_ = std::min<int64_t>(ceil_div(left_.bytes, blocks_per_row_ * steps), kLineFloats * 4);
  }

  void begin_block() {
    if (blocks_left_-- > 0) return;
    blocks_left_ = blocks_per_row_ - 1;
    next_ = static_cast<const char*>(left_.data);
    if (--left_.rows > 0) left_.data = next_ + left_.stride;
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

template <class VectorType, bool kIsTransposed>
struct Fp32Terms {
  using Vector = VectorType;
  static constexpr bool kTransposed = kIsTransposed;

  static void add(Vector& sum, float a, const float* b) { sum += a * load<Vector>(b); }
};

template <class Terms, int kRows, int kVectors>
void multiply_block(const Product& p, int64_t row, int64_t column, Lookahead& lookahead) {
  using Vector = typename Terms::Vector;
  constexpr int kWidth = kLanes<Vector>;
  const int64_t row_step = Terms::kTransposed ? 1 : p.a_stride;
  const int64_t depth_step = Terms::kTransposed ? p.a_stride : 1;
  const float* a = p.a + row * row_step;
  const float* b = p.b + column;
  Vector sums[kRows][kVectors] = {};
  const auto add_term = [&] {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) Terms::add(sums[r][v], a[r * row_step], b + v * kWidth);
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

template <class Terms, int kVectors>
void multiply_panel(const Product& p, int64_t vectors, int64_t column, Lookahead& lookahead) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_panel<Terms, kVectors - 1>(p, vectors, column, lookahead);
  }
  int64_t row = 0;
  for (; row + kBlockRows <= p.rows; row += kBlockRows)
    multiply_block<Terms, kBlockRows, kVectors>(p, row, column, lookahead);
  for (; row + 2 <= p.rows; row += 2) multiply_block<Terms, 2, kVectors>(p, row, column, lookahead);
  if (row < p.rows) multiply_block<Terms, 1, kVectors>(p, row, column, lookahead);
}

template <class Terms>
void multiply_panels(const Product& p) {
  using Vector = typename Terms::Vector;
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
    multiply_panel<Terms, kMaxVectors>(p, width, first * kLanes<Vector>, lookahead);
  }
}

#ifdef __x86_64__
struct Bf16Terms {
  using Vector = Avx512;
  static constexpr bool kTransposed = true;

  [[gnu::target("avx512f,avx512bf16")]] static void add(Vector& sum, float a, const float* b) {
    sum = _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(_mm512_set1_ps(a)),
                           reinterpret_cast<__m512bh>(_mm512_loadu_ps(b)));
  }
};

[[gnu::target("avx512f,avx512bf16"), gnu::flatten]] void multiply_pairs(const Product& p) {
  multiply_panels<Bf16Terms>(p);
}
#endif

}  // namespace

void multiply(const Product& product) {
#ifdef __x86_64__
  if (product.bf16_pairs) return multiply_pairs(product);
#endif
  if (product.a_transposed) {
    with_vectors([&]<class Vector>() { multiply_panels<Fp32Terms<Vector, true>>(product); });
  } else {
    with_vectors([&]<class Vector>() { multiply_panels<Fp32Terms<Vector, false>>(product); });
  }
}

}  // namespace kiln::cpu
