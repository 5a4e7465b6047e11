// A thread takes a slice of a group of images. It goes down each image in bands of columns, and keeps the
// rows under the filter in a ring.
#include "kernels/depthwise.h"

#include <bit>
#include <span>

#include "cpu/stencil.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

constexpr int kMaxSize = 7;
constexpr int kBandChunks = 8;
using Row = Pixel[Slice::kMaxPixels + 1];  // An odd number of lines spreads a column over the cache's sets.

// The last rows that were staged. It uses no more places than it must, to stay in the L1 cache.
class Ring {
 public:
  explicit Ring(int rows) : count_(std::bit_ceil(static_cast<unsigned>(rows))) {}

  Pixel* operator[](int row) { return rows_[row & (count_ - 1)]; }
  std::span<Row> rows() { return {rows_, count_}; }

 private:
  Row rows_[kMaxSize + 1];
  unsigned count_;
};

// Some columns of one image. They may hang over either side.
struct Band {
  Band(int image, int height, int width, int left, int length)
      : length(length),
        begin(std::clamp(-left, 0, length)),
        end(std::clamp(width - left, begin, length)),
        height_(height),
        width_(width),
        first_(int64_t{image} * height * width + left + begin) {}

  bool has(int row) const { return row >= 0 && row < height_; }
  Run run(int row) const { return {first_ + int64_t{row} * width_, end - begin}; }

  /// The pixels of a row from place `from` of the band, up to `count` of them.
  Run part(int row, int from, int count) const {
    return {run(row).first + from, has(row) ? std::min(count, end - begin - from) : 0};
  }

  void clear_edges(Pixel* row) const {
    for (int i = 0; i < begin; ++i) row[i] = {};
    for (int i = end; i < length; ++i) row[i] = {};
  }

  int length;
  int begin, end;  // The places that are inside the image.

 private:
  int height_, width_;
  int64_t first_;
};

Scaling scaling_of(const Slice& slice, Activation f, const float* scale, const float* shift) {
  return {f, slice.vector(scale, 1), slice.vector(shift)};
}

// The two sums that a pass leaves. A row is added up by itself first, which keeps long sums exact enough.
struct Sums {
  template <class Terms>
  void add_row(int count, const Terms& terms) {
    Pixel row[2] = {};
    for_lanes(count, [&](int p, int lane) {
      const auto [first, second] = terms(p, lane);
      row[0][lane] += first;
      row[1][lane] += second;
    });
    for_lanes(2, [&](int which, int lane) { totals[which][lane] += row[which][lane]; });
  }

  void store(const Slice& slice, float* partials, int group, int channels) const {
    for (int which = 0; which < 2; ++which)
      slice.store(totals[which], partials, int64_t{2 * group + which} * channels);
  }

  Pixel totals[2] = {};
};

// Calls body(first pixel of a chunk, first lane of a vector), and ahead(first pixel) once a chunk.
template <class Vector, class Ahead, class Body>
void for_chunks(const Slice& slice, int pixels, int chunk, const Ahead& ahead, const Body& body) {
  for (int first = 0; first < pixels; first += chunk) {
    ahead(first);
    for (int lane = 0; lane < slice.count(); lane += kLanes<Vector>) body(first, lane);
  }
}

class Forward {
 public:
  Forward(const DepthwiseForward& k, const Slice& slice)
      : k_(k),
        s_(k.shape),
        slice_(slice),
        before_(scaling_of(slice, k.before, k.scale, k.shift)),
        after_(scaling_of(slice, k.after, k.y_scale, k.y_shift)) {
    slice.read_filter(k.filter, s_.size * s_.size, filter_);
    if (k.partials == nullptr) return;
    Pixel a;
    before_(slice.view(k.x, {k.pivot_pixel(), 1}, &a), 1, &a);
    for_lanes(s_.size * s_.size, [&](int tap, int lane) { pivot_[lane] += filter_[tap][lane] * a[lane]; });
  }

  template <class Vector>
  void convolve(int image) {
    constexpr int kChunk = Stencil<Vector, 3, 1>::kOutputs;
    for (int left = 0; left < s_.out_width; left += kBandChunks * kChunk) {
      const int count = std::min(kBandChunks * kChunk, s_.out_width - left);
      const int reach = (static_cast<int>(ceil_div(count, kChunk)) * kChunk - 1) * s_.stride + s_.size;
      const Band in(image, s_.height, s_.width, left * s_.stride - s_.left, reach);
      const Band out(image, s_.out_height, s_.out_width, left, count);
      for (Row& row : ring_.rows()) in.clear_edges(row);
      staged_ = 0;
      for (int row = 0; row < s_.out_height; ++row) {
        stage_rows(in, row * s_.stride - s_.top);
        convolve_row<Vector>(in, out, row);
        finish_row(out.run(row));
      }
    }
  }

  void store_sums(int group) const {
    sums_.store(slice_, k_.partials, group, s_.channels);
    slice_.store(sums_.totals[0], k_.image_sums, int64_t{group} * s_.channels);
    if (group == 0) slice_.store(pivot_, k_.pivot, 0);
  }

  void clear_sums() { sums_ = {}; }

 private:
  void stage_rows(const Band& in, int top) {
    for (int i = 0; i < s_.size; ++i) {
      const int row = top + i;
      Pixel* pixels = in.has(row) ? ring_[row] : nullptr;
      rows_[i] = pixels;
      if (pixels == nullptr || row < staged_) continue;
      const Run run = in.run(row);
      pixels += in.begin;
      k_.shift != nullptr ? before_(slice_.view(k_.x, run, pixels), run.count, pixels)
                          : slice_.read(k_.x, run, pixels);
      staged_ = row + 1;
    }
  }

  template <class Vector>
  void convolve_row(const Band& in, const Band& out, int row) {
    with_taps(s_, [&]<int kSize, int kStride>() {
      using S = Stencil<Vector, kSize, kStride>;
      const auto ahead = [&](int first) {
        for (int i = 0; i < kStride; ++i)
          slice_.prefetch(k_.x, in.part(staged_ + i, first * kStride, S::kOutputs * kStride));
        slice_.prefetch(k_.y, out.part(row + 1, first, S::kOutputs));
      };
      for_chunks<Vector>(slice_, out.length, S::kOutputs, ahead,
                         [&](int first, int lane) { S::forward(rows_, filter_, first, lane, y_); });
    });
  }

  void finish_row(Run run) {
    if (k_.y_shift != nullptr) after_({Slice::floats(y_)}, run.count, y_);
    slice_.write(y_, k_.y, run);
    if (k_.partials == nullptr && k_.image_sums == nullptr) return;
    sums_.add_row(run.count, [&](int p, int lane) {
      const float d = y_[p][lane] - pivot_[lane];
      return std::pair(d, d * d);
    });
  }

  const DepthwiseForward& k_;
  const DepthwiseShape s_;
  const Slice slice_;
  const Scaling before_, after_;
  Pixel filter_[kMaxSize * kMaxSize];
  Pixel pivot_ = {};
  Sums sums_;
  Ring ring_{s_.size};
  const Pixel* rows_[kMaxSize];
  int staged_ = 0;  // The rows of x so far.
  Pixel y_[kBandChunks * kMaxSize] = {};
};

class Backward {
 public:
  Backward(const DepthwiseBackward& k, const Slice& slice)
      : k_(k),
        s_(k.shape),
        slice_(slice),
        before_(scaling_of(slice, k.before, k.scale, k.shift)),
        mean_(slice.vector(k.mean)) {
    for_lanes(kMaxLength, [&](int p, int lane) { derivatives_[p][lane] = 1; });
    slice.read_filter(k.filter, s_.size * s_.size, filter_);
  }

  template <class Vector>
  void convolve(int image) {
    const int chunk = s_.stride == 1 ? Stencil<Vector, 3, 1>::kInputs : Stencil<Vector, 3, 2>::kInputs;
    const int overlap = (s_.size - 1) / s_.stride;
    for (int left = -(s_.left % s_.stride); left < s_.width; left += kBandChunks * chunk) {
      const int length = std::min(kBandChunks, static_cast<int>(ceil_div(s_.width - left, chunk))) * chunk;
      const Band in(image, s_.height, s_.width, left, length);
      const Band out(image, s_.out_height, s_.out_width, (left + s_.left) / s_.stride - overlap,
                     length / s_.stride + overlap);
      for (Row& row : ring_.rows()) out.clear_edges(row);
      in.clear_edges(a_);
      staged_ = 0;
      Pixel d_filter[kMaxSize * kMaxSize] = {};
      for (int row = 0; row < s_.height; ++row) {
        stage_rows(out, row + s_.top);
        const Run run = in.run(row);
        const View<const float> x = slice_.view(k_.x, run, x_);
        before_(x, run.count, a_ + in.begin, k_.shift != nullptr ? derivatives_ : nullptr);
        convolve_row<Vector>(in, out, row, d_filter);
        finish_row(run, x, da_ + in.begin);
      }
      for_lanes(s_.size * s_.size, [&](int tap, int lane) { d_filter_[tap][lane] += d_filter[tap][lane]; });
    }
  }

  void store_sums(int group) const {
    const int taps = s_.size * s_.size;
    sums_.store(slice_, k_.partials, group, s_.channels);
    for (int tap = 0; tap < taps; ++tap)
      slice_.store(d_filter_[tap], k_.filter_partials, int64_t{group} * s_.channels * taps + tap, taps);
  }

  void clear_sums() {
    sums_ = {};
    std::ranges::fill(d_filter_, Pixel{});
  }

 private:
  void stage_rows(const Band& out, int padded_row) {
    for (int i = s_.size - 1; i >= 0; --i) {
      const int steps = padded_row - i;
      const int row = s_.stride == 1 ? steps : steps % 2 == 0 ? steps / 2 : -1;
      Pixel* pixels = out.has(row) ? ring_[row] : nullptr;
      rows_[i] = pixels;
      if (pixels == nullptr || row < staged_) continue;
      slice_.read(k_.dy, out.run(row), pixels + out.begin);
      staged_ = row + 1;
    }
  }

  template <class Vector>
  void convolve_row(const Band& in, const Band& out, int row, Pixel* d_filter) {
    with_taps(s_, [&]<int kSize, int kStride>() {
      using S = Stencil<Vector, kSize, kStride>;
      const auto ahead = [&](int first) {
        for (const void* tensor : {k_.x, k_.addend != nullptr ? k_.addend : k_.g})
          slice_.prefetch(tensor, in.part(row + 1, first, S::kInputs));
        slice_.prefetch(k_.dy, out.part(staged_, first / kStride, S::kInputs / kStride));
      };
      for_chunks<Vector>(slice_, in.length, S::kInputs, ahead, [&](int first, int lane) {
        S::data_gradient(rows_, filter_, first, lane, da_);
        if (k_.filter_partials != nullptr) S::filter_gradient(rows_, a_, first, lane, d_filter);
      });
    });
  }

  void finish_row(Run run, View<const float> x, Pixel* da) {
    static constexpr Pixel kZeros = {};
    const View<const float> addend =
        k_.addend != nullptr ? slice_.view(k_.addend, run, addend_) : View<const float>{kZeros.lanes, 0};
    const Pixel mean = mean_;
    slice_.produce(k_.g, run, da, [&](View<float> g) {
      sums_.add_row(run.count, [&, x, da](int p, int lane) {
        const float centred = x[p][lane] - mean[lane];
        const float value = gated(derivatives_[p][lane], da[p][lane]) + addend[p][lane];
        g[p][lane] = value;
        return std::pair(value, value * centred);
      });
    });
  }

  static constexpr int kMaxLength = kBandChunks * 8 + 1;

  const DepthwiseBackward& k_;
  const DepthwiseShape s_;
  const Slice slice_;
  const Scaling before_;
  const Pixel mean_;
  Pixel filter_[kMaxSize * kMaxSize];
  Pixel d_filter_[kMaxSize * kMaxSize] = {};
  Sums sums_;
  Ring ring_{(s_.size - 1) / s_.stride + 1};
  const Pixel* rows_[kMaxSize];
  int staged_ = 0;  // The rows of dy so far.
  Pixel x_[kMaxLength], a_[kMaxLength], da_[kMaxLength] = {};
  Pixel derivatives_[kMaxLength], addend_[kMaxLength];
};

// A group's first part takes its images whole, and leaves the other parts zeros.
template <class Pass, class Kernel>
void run_pass(const Kernel& k) {
  const DepthwiseShape& s = k.shape;
#pragma omp parallel for schedule(static)
  for (int item = 0; item < s.image_groups * s.slices(); ++item) {
    with_widest_vectors([&]<class Vector>() {
      const int64_t group = item / s.slices();
      Pass pass(k, Slice(s, item % s.slices()));
      for (int64_t image = s.batch * group / s.image_groups; image < s.batch * (group + 1) / s.image_groups;
           ++image)
        pass.template convolve<Vector>(static_cast<int>(image));
      for (int part = 0; part < s.parts; ++part) {
        pass.store_sums(static_cast<int>(group) * s.parts + part);
        pass.clear_sums();
      }
    });
  }
}

}  // namespace

void run(const DepthwiseForward& k) { run_pass<Forward>(k); }
void run(const DepthwiseBackward& k) { run_pass<Backward>(k); }

}  // namespace kiln::kernels
