#include "cpu/method.h"
#include "cpu/transpose.h"
#include "cpu/winograd_tiles.h"

namespace kiln::cpu {
namespace {

using namespace tiling;
using kernels::ConvPass;

// The forward pass, or the data gradient, which is the same with the filter turned about and its two channel
// axes exchanged. No sum depends on how the work is cut.
template <class T>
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
    const Source<T> source{static_cast<const T*>(forward_ ? call.x : call.y), inputs_, {0, inputs_}};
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
      auto* result = static_cast<T*>(forward_ ? call.y : call.x);
      const auto* residual = static_cast<const T*>(call.residual);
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
              if (residual != nullptr) value += load_values<Vector>(residual + offset);
              value = value > 0 ? value : value * call.slope;
              // The overlap is written already, perhaps over its residual.
              if (overlap > 0) value = lane < overlap ? load_values<Vector>(result + offset) : value;
            }
            store_values(result + offset, value);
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

}  // namespace

bool suits_winograd(const ConvShape& s) {
  if (s.filter_height != 3 || s.filter_width != 3 || s.stride != 1 || s.padding != 1) return false;
  if (!s.is_dense()) return false;
  if (std::min(s.in_channels, s.out_channels) < kLineFloats) return false;
  // With only one vector of channels on both sides, the transforms cost all that is saved.
  const int64_t widest = std::max(s.in_channels, s.out_channels);
  if (widest == kLineFloats || widest > kMaxChannels) return false;
  // Transforming the filter takes about as long as multiplying this many tiles.
  constexpr int64_t kFilterCost = 32;
  return kPlanes * (count_tiles(s) + kFilterCost) < kTaps * s.in_pixels();
}

double winograd_flops(const ConvShape& s) {
  return 2.0 * kPlanes * static_cast<double>(count_tiles(s) * s.in_channels * s.out_channels);
}

Method winograd(ConvPass pass, const ConvShape& shape) {
  return method_of<Correlation>(shape.dtype, pass, shape);
}

}  // namespace kiln::cpu
