#include "cpu/method.h"
#include "cpu/winograd_tiles.h"

namespace kiln::cpu {
namespace {

using namespace tiling;

// Sums the transformed filter's gradient over the tiles, and transforms it back once.
template <class T>
class TileGradient {
 public:
  explicit TileGradient(const ConvShape& shape)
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
      const Source<T> dy_source{static_cast<const T*>(call.y), shape_.out_channels, item.rows};
      const Source<T> x_source{static_cast<const T*>(call.x), shape_.in_channels, item.columns};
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

Method winograd_filter_gradient(const ConvShape& shape) {
  return method_of<TileGradient>(shape.dtype, shape);
}

}  // namespace kiln::cpu
