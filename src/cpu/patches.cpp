// A convolution as a matrix product over patches: for each output pixel, a row of the inputs under the
// filter.
#include "cpu/gemm.h"
#include "cpu/method.h"
#include "cpu/partition.h"

namespace kiln::cpu {
namespace {

using kernels::ceil_div;
using kernels::ConvShape;

struct Matrix {
  float* data;
  int64_t stride;
};

// A Matrix of bf16 has two pixels in a row, the even one in the low half of each float.
template <class T>
constexpr int kPixelsPerRow = std::is_same_v<T, float> ? 1 : 2;

// Runs are short, so a call to memcpy would cost more than the copy.
template <class Vector>
void put_run(const float* from, int64_t count, Matrix matrix, int64_t pixel, int64_t column) {
  constexpr int kWidth = kLanes<Vector>;
  float* to = matrix.data + pixel * matrix.stride + column;
  if (count < kWidth) return static_cast<void>(std::copy_n(from, count, to));
  for (int64_t i = 0; i < count; i += kWidth) {
    const int64_t at = std::min(i, count - kWidth);
    store(to + at, load<Vector>(from + at));
  }
}

// The even pixel comes first, and clears the other half.
template <class Vector>
void put_run(const uint16_t* from, int64_t count, Matrix matrix, int64_t pixel, int64_t column) {
  constexpr int kWidth = kLanes<Vector>;
  float* to = matrix.data + pixel / 2 * matrix.stride + column;
  const auto put = [&]<class Word>(int64_t at, Word value) {
    store(to + at, pixel % 2 == 0 ? value : load<Word>(to + at) | value << 16);
  };
  if (count < kWidth) {
    for (int64_t i = 0; i < count; ++i) put(i, uint32_t{from[i]});
    return;
  }
  for (int64_t i = 0; i < count; i += kWidth) {
    const int64_t at = std::min(i, count - kWidth);
    put(at, load_halves<Vector>(from + at));
  }
}

template <class T>
void copy_rows(const T* from, int64_t from_stride, int64_t rows, int64_t columns, Matrix to) {
  with_vectors([&]<class Vector>() {
    for (int64_t row = 0; row < rows; ++row) put_run<Vector>(from + row * from_stride, columns, to, row, 0);
  });
}

// Writes some columns of some pixels' patches. One row of the filter covers a contiguous run of x.
template <class T>
void gather_patches(const ConvShape& shape, const T* x, Range pixels, Range columns, Matrix patches) {
  with_vectors([&, s = shape]<class Vector>() {
    const int64_t height = s.out_height(), width = s.out_width();
    const int64_t run = s.filter_width * s.in_channels;
    const Range taps{columns.begin / run, ceil_div(columns.end, run)};
    int64_t column = pixels.begin % width, row = pixels.begin / width % height;
    int64_t image = pixels.begin / width / height;
    for (int64_t pixel = 0; pixel < pixels.size(); ++pixel) {
      const int64_t top = row * s.stride.height - s.padding.top;
      const int64_t left = column * s.stride.width - s.padding.left;
      const bool padded =
          top < 0 || left < 0 || top + s.filter_height > s.height || left + s.filter_width > s.width;
      if (padded && pixel % kPixelsPerRow<T> == 0)
        std::fill_n(patches.data + pixel / kPixelsPerRow<T> * patches.stride, columns.size(), 0.0F);
      const Range inside{std::max<int64_t>(0, -left) * s.in_channels,
                         std::min(s.filter_width, s.width - left) * s.in_channels};
      for (int64_t tap = std::max(taps.begin, -top); tap < std::min(taps.end, s.height - top); ++tap) {
        const int64_t begin = std::max(columns.begin, tap * run + inside.begin);
        const int64_t end = std::min(columns.end, tap * run + inside.end);
        const int64_t source = ((image * s.height + top + tap) * s.width + left) * s.in_channels - tap * run;
        if (begin < end)
          put_run<Vector>(x + (source + begin), end - begin, patches, pixel, begin - columns.begin);
      }
      if (++column < width) continue;
      column = 0;
      if (++row < height) continue;
      row = 0;
      ++image;
    }
  });
}

template <class T>
class FilterGradient {
 public:
  explicit FilterGradient(const ConvShape& shape)
      : shape_(shape),
        split_(Partition::of_about(kBlockSide, shape.out_channels, kLineFloats),
               Partition::of_about(kBlockSide, shape.patch_size(), kLineFloats), shape.out_pixels(),
               shape.out_channels * shape.patch_size()),
        dy_stride_(padded_stride(split_.rows().largest())),
        stride_(padded_stride(split_.columns().largest())),
        crew_(split_.items(), kDepthBlock * (dy_stride_ + stride_) + split_.rows().largest() * stride_) {}

  int64_t scratch_floats() const { return crew_.scratch_floats() + split_.scratch_floats(); }

  void operator()(const Operands& call) const {
    float* groups = call.scratch + crew_.scratch_floats();
    crew_.run(call.scratch, [&](int64_t index, float* own) {
      sum_block(static_cast<const T*>(call.x), static_cast<const T*>(call.y),
                split_.item(index, call.filter, groups), own);
    });
    split_.add_groups(call.filter, groups);
  }

 private:
  // A block of sums, its two operands and the next two share the L2 cache.
  static constexpr int64_t kBlockSide = 256;
  static constexpr int64_t kPixelBlock = kDepthBlock * kPixelsPerRow<T>;

  // Rows of fp32 can be multiplied where they lie, unless their stride crowds a column into few of the
  // cache's sets.
  static bool needs_no_copy(int64_t channels) {
    return std::is_same_v<T, float> && (channels <= 64 || channels % 64 != 0);
  }

  void sum_block(const T* x, const T* dy, const GradientSplit::Item& item, float* scratch) const {
    const Matrix patches{scratch, stride_};
    const Matrix gradients{patches.data + kDepthBlock * stride_, dy_stride_};
    const Matrix sums{gradients.data + kDepthBlock * dy_stride_, stride_};
    // The padding is multiplied too, and a stray subnormal there would be slow.
    std::fill_n(patches.data, kDepthBlock * stride_, 0.0F);
    const int64_t inputs = shape_.in_channels;
    const int64_t outputs = shape_.out_channels;
    const bool x_stays = shape_.is_matrix_product() && needs_no_copy(inputs) && inputs % vector_lanes() == 0;
    const bool dy_stays = needs_no_copy(outputs);
    for (int64_t first = item.terms.begin; first < item.terms.end; first += kPixelBlock) {
      const Range pixels{first, std::min(first + kPixelBlock, item.terms.end)};
      const Range next{pixels.end, std::min(pixels.end + kPixelBlock, item.terms.end)};
      const T* own_dy = dy + first * outputs + item.rows.begin;
      if (!x_stays) gather_patches(shape_, x, pixels, item.columns, patches);
      if (!dy_stays) copy_rows(own_dy, outputs, pixels.size(), item.rows.size(), gradients);
      const auto next_of = [&](const T* tensor, int64_t stride, Range part) -> Upcoming {
        constexpr int64_t kSize = sizeof(T);
        if (next.size() == 0) return {};
        return {tensor + next.begin * stride + part.begin, part.size() * kSize, next.size(), stride * kSize};
      };
      multiply({.rows = item.rows.size(),
                .columns = item.columns.size(),
                .depth = ceil_div(pixels.size(), kPixelsPerRow<T>),
                .a = dy_stays ? reinterpret_cast<const float*>(own_dy) : gradients.data,
                .a_stride = dy_stays ? outputs : gradients.stride,
                .a_transposed = true,
                .b = x_stays ? reinterpret_cast<const float*>(x + first * inputs + item.columns.begin)
                             : patches.data,
                .b_stride = x_stays ? inputs : patches.stride,
                .c = sums.data,
                .c_stride = sums.stride,
                .bf16_pairs = kPixelsPerRow<T> == 2,
                .accumulate = first > item.terms.begin,
                .upcoming = {next_of(dy, outputs, item.rows),
                             shape_.is_matrix_product() ? next_of(x, inputs, item.columns) : Upcoming{}}});
    }
    const int64_t size = shape_.patch_size();
    copy_rows(sums.data, sums.stride, item.rows.size(), item.columns.size(),
              {item.sum + item.rows.begin * size + item.columns.begin, size});
  }

  ConvShape shape_;
  GradientSplit split_;
  int64_t dy_stride_;
  int64_t stride_;
  Crew crew_;
};

}  // namespace

// Under a large filter that moves a pixel at a time, gathering would copy each input too often.
bool suits_patches(const ConvShape& s) {
  return s.is_dense() && s.in_channels >= kLineFloats &&
         s.taps() <= int64_t{3} * s.stride.height * s.stride.width;
}

Method patch_filter_gradient(const ConvShape& shape, DType activations) {
  return method_of<FilterGradient>(activations, shape);
}

}  // namespace kiln::cpu
