// An image is covered by 4 x 4 tiles. Transformed, a tile has 36 values for each channel, and the convolution
// becomes 36 matrix products over the channels. A thread takes a block of tiles through all three stages, so
// the transformed values stay in its cache.
#include "cpu/gemm.h"
#include "cpu/method.h"
#include "cpu/partition.h"
#include "cpu/transpose.h"
#include "cpu/winograd_transforms.h"

namespace kiln::cpu {
namespace {

using kernels::ceil_div;
using kernels::ConvPass;
using kernels::ConvShape;
using toom_cook::transform_square;

constexpr int kSide = 4;
constexpr int kInputSide = kSide + 2;
constexpr int kPlanes = kInputSide * kInputSide;
constexpr int kTaps = 9;
constexpr int64_t kMaxChannels = 4096;
// What a block of transformed tiles may take of the L2 cache.
constexpr int64_t kCacheFloats = 110'000;
// Padding is read from here.
alignas(64) constexpr float kZeros[kMaxChannels] = {};

int64_t count_tiles(const ConvShape& s) {
  return s.batch * ceil_div(s.height, kSide) * ceil_div(s.width, kSide);
}

// The indices of the pixels in a square around a tile, row by row, with -1 for those outside the image.
template <int kSquare>
std::array<int64_t, size_t{kSquare} * kSquare> pixels_of(const ConvShape& s, int64_t tile) {
  constexpr int kMargin = (kSquare - kSide) / 2;
  const auto across = static_cast<int>(ceil_div(s.width, kSide));
  const auto down = static_cast<int>(ceil_div(s.height, kSide));
  const int band = static_cast<int>(tile) / across;
  const int64_t left = static_cast<int>(tile) % across * kSide - kMargin;
  const int64_t top = band % down * kSide - kMargin;
  const int64_t corner = (band / down * s.height + top) * s.width + left;
  std::array<int64_t, size_t{kSquare} * kSquare> pixels;
  for (int row = 0; row < kSquare; ++row) {
    for (int column = 0; column < kSquare; ++column) {
      const bool inside =
          top + row >= 0 && top + row < s.height && left + column >= 0 && left + column < s.width;
      pixels[row * kSquare + column] = inside ? corner + row * s.width + column : -1;
    }
  }
  return pixels;
}

// Calls body(channel, column) for the vectors that cover `channels`. The last overlaps the one before, so no
// access is partial. A product's columns keep each vector apart, and repeat the overlap.
template <class Vector, class Body>
void for_vectors(Range channels, const Body& body) {
  for (int64_t column = 0; column < channels.size(); column += kLanes<Vector>)
    body(std::min(channels.begin + column, channels.end - kLanes<Vector>), column);
}

// A matrix for each of a transformed tile's values.
struct Planes {
  Planes(int64_t rows, int64_t columns)
      : stride(padded_stride(columns)), size(padded_stride(rows * stride)) {}

  int64_t floats() const { return kPlanes * size; }

  Planes at(float* address) const {
    Planes placed = *this;
    placed.data = address;
    return placed;
  }

  float* row(int plane, int64_t index = 0) const { return data + plane * size + index * stride; }

  Upcoming rows(int plane, Range range) const {
    if (plane == kPlanes) return {};
    return {row(plane, range.begin), range.size() * stride};
  }

  int64_t stride;
  int64_t size;
  float* data = nullptr;
};

// Some channels of an image tensor.
struct Source {
  const float* data;
  int64_t pixel_stride;
  Range channels;
};

// Which operand of the product the transformed tiles will be: a has no repeated channels, and b may.
enum class Operand { a, b };

template <int kSquare, class Transform>
void transform_tiles(const Transform& transform, const ConvShape& shape, const Source& source, Range tiles,
                     const Planes& planes, Operand operand) {
  with_vectors([&]<class Vector>() {
    const int64_t plane_size = planes.size;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const auto pixels = pixels_of<kSquare>(shape, tile);
      const float* inputs[pixels.size()];
      for (size_t i = 0; i < pixels.size(); ++i)
        inputs[i] = pixels[i] < 0 ? kZeros : source.data + pixels[i] * source.pixel_stride;
      for_vectors<Vector>(source.channels, [&](int64_t channel, int64_t column) {
        float* out = planes.row(0, tile - tiles.begin) +
                     (operand == Operand::a ? channel - source.channels.begin : column);
        transform_square<kSquare>(
            transform, [&](int place) { return load<Vector>(inputs[place] + channel); },
            [&](int plane, Vector value) { store(out + plane * plane_size, value); });
      });
    }
  });
}

// The forward pass, or the data gradient, which is the same with the filter turned about and its two channel
// axes exchanged. No sum depends on how the work is cut.
class Correlation {
 public:
  Correlation(ConvPass pass, const ConvShape& shape)
      : shape_(shape),
        forward_(pass == ConvPass::forward),
        inputs_(forward_ ? shape.in_channels : shape.out_channels),
        outputs_(forward_ ? shape.out_channels : shape.in_channels),
        blocks_(cut_tiles()),
        slices_(outputs_, omp_get_max_threads() / blocks_.parts(), 4 * kLineFloats),
        depths_(Partition::of_about(kDepthBlock, inputs_)),
        filter_(inputs_, outputs_),
        tiles_(blocks_.largest(), std::max(inputs_, slices_.largest())),
        crew_(blocks_.parts() * slices_.parts(), tiles_.floats() + tiles_.size) {}

  int64_t scratch_floats() const {
    return filter_.floats() + std::max(crew_.scratch_floats(), kTaps * inputs_ * outputs_);
  }

  void operator()(const Operands& call) const {
    const Planes filter = filter_.at(call.scratch);
    float* scratch = call.scratch + filter.floats();
    transform_filter(call.filter, filter, scratch);
    const Source source{forward_ ? call.x : call.y, inputs_, {0, inputs_}};
    crew_.run(scratch, [&](int64_t item, float* own) {
      const Range tiles = blocks_[item / slices_.parts()];
      const Range slice = slices_[item % slices_.parts()];
      // Each product overwrites the plane that the one before it read.
      const Planes products = tiles_.at(own);
      const Planes inputs = tiles_.at(own + tiles_.size);
      transform_tiles<kInputSide>(toom_cook::from_input, shape_, source, tiles, inputs, Operand::a);
      multiply_planes(inputs, filter, products, tiles.size(), slice);
      call.shift != nullptr ? write_tiles<true>(call, products, tiles, slice)
                            : write_tiles<false>(call, products, tiles, slice);
    });
  }

 private:
  // A block should fit the L2 cache, unless the filter is so large that rereading it costs more.
  Partition cut_tiles() const {
    const int64_t widest = padded_stride(std::max(inputs_, outputs_));
    const int64_t size = std::max(kCacheFloats / (kPlanes * widest), std::min<int64_t>(widest / 3, 64));
    const int64_t tiles = count_tiles(shape_);
    const int64_t blocks = ceil_div(tiles, size);
    const int64_t threads = omp_get_max_threads();
    return {tiles, blocks < threads ? blocks : ceil_div(blocks, threads) * threads, kBlockRows};
  }

  void transform_filter(const float* weights, const Planes& filter, float* scratch) const {
    if (forward_) transpose(weights, scratch, 1, outputs_, kTaps * inputs_);
    // The transposed filter is [tap, input, output]; the data gradient sees [input, tap, output].
    const float* first = forward_ ? scratch : weights + (kTaps - 1) * outputs_;
    const int64_t input_stride = forward_ ? outputs_ : kTaps * outputs_;
    const int64_t tap_stride = forward_ ? inputs_ * outputs_ : -outputs_;
#pragma omp parallel for schedule(static)
    for (int64_t input = 0; input < inputs_; ++input) {
      with_vectors([&]<class Vector>() {
        const int64_t plane_size = filter.size;
        for_vectors<Vector>({0, outputs_}, [&](int64_t output, int64_t column) {
          const float* taps = first + input * input_stride + output;
          float* out = filter.row(0, input) + column;
          transform_square<3>(
              toom_cook::from_filter, [&](int tap) { return load<Vector>(taps + tap * tap_stride); },
              [&](int plane, Vector value) { store(out + plane * plane_size, value); });
        });
      });
    }
  }

  void multiply_planes(const Planes& inputs, const Planes& filter, const Planes& products, int64_t tiles,
                       Range slice) const {
    for (int plane = 0; plane < kPlanes; ++plane) {
      for (int64_t part = 0; part < depths_.parts(); ++part) {
        const Range depth = depths_[part];
        const bool last = part + 1 == depths_.parts();
        multiply(
            {.rows = tiles,
             .columns = slice.size(),
             .depth = depth.size(),
             .a = inputs.row(plane) + depth.begin,
             .a_stride = inputs.stride,
             .b = filter.row(plane, depth.begin) + slice.begin,
             .b_stride = filter.stride,
             .c = products.row(plane),
             .c_stride = products.stride,
             .accumulate = part > 0,
             .upcoming = {last ? filter.rows(plane + 1, depths_[0]) : filter.rows(plane, depths_[part + 1]),
                          inputs.rows(last ? plane + 1 : kPlanes, {0, tiles})}});
      }
    }
  }

  template <bool kEpilogue>
  void write_tiles(const Operands& call, const Planes& products, Range tiles, Range slice) const {
    with_vectors([&]<class Vector>() {
      const int64_t plane_size = products.size;
      const int64_t pixel_stride = outputs_;
      float* result = forward_ ? call.y : call.x;
      const float* residual = call.residual;
      Vector lane;
      for (int i = 0; i < kLanes<Vector>; ++i) lane[i] = static_cast<float>(i);
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
        const auto pixels = pixels_of<kSide>(shape_, tile);
        for_vectors<Vector>(slice, [&](int64_t channel, int64_t column) {
          const float* in = products.row(0, tile - tiles.begin) + column;
          const auto overlap = static_cast<float>(slice.begin + column - channel);
          const auto write = [&](int place, Vector value) {
            if (pixels[place] < 0) return;
            const int64_t offset = pixels[place] * pixel_stride + channel;
            if constexpr (kEpilogue) {
              value += load<Vector>(call.shift + channel);
              if (residual != nullptr) value += load<Vector>(residual + offset);
              value = value > 0 ? value : value * call.slope;
              // The overlap is written already, perhaps over its residual.
              if (overlap > 0) value = lane < overlap ? load<Vector>(result + offset) : value;
            }
            store(result + offset, value);
          };
          transform_square<kInputSide>(
              toom_cook::from_products, [&](int plane) { return load<Vector>(in + plane * plane_size); },
              write);
        });
      }
    });
  }

  ConvShape shape_;
  bool forward_;
  int64_t inputs_;
  int64_t outputs_;
  Partition blocks_;
  Partition slices_;
  Partition depths_;
  Planes filter_;
  Planes tiles_;
  Crew crew_;
};

// Sums the transformed filter's gradient over the tiles, and transforms it back once.
class FilterGradient {
 public:
  explicit FilterGradient(const ConvShape& shape)
      : shape_(shape),
        split_(Partition::of_about(kSliceChannels, shape.out_channels, kLineFloats),
               Partition::of_about(kSliceChannels, shape.in_channels, kLineFloats), count_tiles(shape),
               kTaps * shape.out_channels * shape.in_channels),
        block_(block_size()),
        sums_(split_.rows().largest(), split_.columns().largest()),
        dy_(block_, split_.rows().largest()),
        x_(block_, split_.columns().largest()),
        crew_(split_.items(), sums_.floats() + dy_.floats() + x_.floats()) {}

  int64_t scratch_floats() const { return crew_.scratch_floats() + split_.scratch_floats(); }

  void operator()(const Operands& call) const {
    float* groups = call.scratch + crew_.scratch_floats();
    crew_.run(call.scratch, [&](int64_t index, float* own) {
      const GradientSplit::Item item = split_.item(index, call.filter, groups);
      const Planes sums = sums_.at(own);
      const Planes dy = dy_.at(sums.data + sums.floats());
      const Planes x = x_.at(dy.data + dy.floats());
      const Source dy_source{call.y, shape_.out_channels, item.rows};
      const Source x_source{call.x, shape_.in_channels, item.columns};
      const Partition blocks = Partition::of_about(block_, item.terms.size());
      for (int64_t block = 0; block < blocks.parts(); ++block) {
        const Range tiles{item.terms.begin + blocks[block].begin, item.terms.begin + blocks[block].end};
        transform_tiles<kSide>(toom_cook::to_products, shape_, dy_source, tiles, dy, Operand::a);
        transform_tiles<kInputSide>(toom_cook::from_input, shape_, x_source, tiles, x, Operand::b);
        for (int plane = 0; plane < kPlanes; ++plane) {
          multiply({.rows = item.rows.size(),
                    .columns = item.columns.size(),
                    .depth = tiles.size(),
                    .a = dy.row(plane),
                    .a_stride = dy.stride,
                    .a_transposed = true,
                    .b = x.row(plane),
                    .b_stride = x.stride,
                    .c = sums.row(plane),
                    .c_stride = sums.stride,
                    .accumulate = block > 0,
                    .upcoming = {sums.rows(plane + 1, {0, item.rows.size()}),
                                 x.rows(plane + 1, {0, tiles.size()})}});
        }
      }
      write_filter(sums, item);
    });
    split_.add_groups(call.filter, groups);
  }

 private:
  static constexpr int64_t kSliceChannels = 128;

  // As in the forward pass, but here it is the sums that each block rereads.
  int64_t block_size() const {
    const int64_t width = padded_stride(split_.rows().largest()) + padded_stride(split_.columns().largest());
    const int64_t size = std::max(kCacheFloats / (kPlanes * width), width / 4);
    return std::min(size, split_.terms().largest());
  }

  void write_filter(const Planes& sums, const GradientSplit::Item& item) const {
    with_vectors([&]<class Vector>() {
      const int64_t plane_size = sums.size;
      const int64_t tap_stride = shape_.in_channels;
      for (int64_t output = item.rows.begin; output < item.rows.end; ++output) {
        for_vectors<Vector>(item.columns, [&](int64_t input, int64_t column) {
          const float* in = sums.row(0, output - item.rows.begin) + column;
          float* taps = item.sum + output * kTaps * tap_stride + input;
          transform_square<kInputSide>(
              toom_cook::to_filter, [&](int plane) { return load<Vector>(in + plane * plane_size); },
              [&](int tap, Vector value) { store(taps + tap * tap_stride, value); });
        });
      }
    });
  }

  ConvShape shape_;
  GradientSplit split_;
  int64_t block_;
  Planes sums_;
  Planes dy_;
  Planes x_;
  Crew crew_;
};

}  // namespace

bool suits_winograd(const ConvShape& s) {
  if (s.filter_height != 3 || s.filter_width != 3 || s.stride != 1 || s.padding != 1) return false;
  if (std::min(s.in_channels, s.out_channels) < kLineFloats) return false;
  // With only one vector of channels on both sides, the transforms cost all that is saved.
  const int64_t widest = std::max(s.in_channels, s.out_channels);
  if (widest == kLineFloats || widest > kMaxChannels) return false;
  // Transforming the filter takes about as long as multiplying this many tiles.
  constexpr int64_t kFilterCost = 32;
  return kPlanes * (count_tiles(s) + kFilterCost) < kTaps * s.batch * s.height * s.width;
}

Method winograd(ConvPass pass, const ConvShape& shape) {
  const auto method = [](const auto& work) { return Method{work.scratch_floats(), work}; };
  return pass == ConvPass::filter_gradient ? method(FilterGradient(shape)) : method(Correlation(pass, shape));
}

}  // namespace kiln::cpu
