#include <fmt/format.h>

#include <cmath>

#include "cuda/heat.h"
#include "kernels/channel_totals.h"
#include "kernels/elementwise.h"

namespace kiln::cuda {
namespace {

using kernels::ConvPass;
using kernels::DepthwiseProblem;

// Forward and backward race as one, since backward cannot do without the a that forward never stores.
class DepthwiseHeat : public Heat {
 public:
  DepthwiseHeat(Device& device, const DepthwiseProblem& problem)
      : Heat(device, problem.shape.dtype),
        problem_(problem),
        shape_(kernels::DepthwiseShape::of(problem.shape)),
        x_{shape_.dtype, problem.shape.in_pixels(), shape_.channels},
        y_{shape_.dtype, shape_.out_pixels(), shape_.channels},
        filter_{shape_.dtype, problem.shape.taps(), shape_.channels} {
    const kernels::DepthwiseForward forward = set_up_forward();
    if (problem.differentiates) set_up_backward(forward);
  }

  bool is_right() override {
    for (const auto& [matrix, output] : outputs_) spoil(matrix, output);
    run_own();
    return std::ranges::all_of(checks_, [](const auto& agrees) { return agrees(); });
  }

 private:
  float* vector(float low = -1, float high = 1) { return random<float>(floats(1, x_.channels), low, high); }

  template <class T = void>
  T* output(const Matrix& matrix) {
    return static_cast<T*>(outputs_.emplace_back(matrix, allocate(matrix)).second);
  }

  void* output_like(const Matrix& matrix, const void* expected) {
    void* actual = output(matrix);
    checks_.emplace_back([=, this] { return matches(matrix, actual, expected); });
    return actual;
  }

  float* own_partials() { return output<float>(floats(shape_.summed().partial_count(), 1)); }

  // [2][channels]: the means, and the inverses of the deviations.
  float* statistics_of(const Matrix& matrix, const float* partials, const float* pivot) {
    const int channels = matrix.channels;
    auto* both = allocate<float>(floats(2, channels));
    auto* spare = allocate<float>(floats(3, channels));
    run_once(kernels::BatchNormCoefficients{.matrix = matrix,
                                            .count = static_cast<double>(matrix.rows),
                                            .epsilon = 0.1F,
                                            .partials = partials,
                                            .pivot = pivot,
                                            .gamma = vector(),
                                            .beta = vector(),
                                            .mean = both,
                                            .inverse_deviation = both + channels,
                                            .scale = spare,
                                            .shift = spare + channels,
                                            .unbiased_var = spare + 2 * channels});
    return both;
  }

  kernels::DepthwiseForward set_up_forward() {
    const float range = 3.0F / static_cast<float>(shape_.size);
    // Off centre, or the means to compare would be little more than rounding.
    kernels::DepthwiseForward own{
        .shape = shape_, .x = a_ = random(x_, -0.5F, 1.5F), .filter = random(filter_, -range, range)};
    if (problem_.before) {
      std::tie(own.before, own.scale, own.shift) = std::tuple(*problem_.before, vector(1, 3), vector());
      run_and_keep(kernels::ChannelAffine{x_, own.before, own.x, own.scale, own.shift, nullptr, nullptr,
                                          nullptr, a_ = allocate(x_)});
    }
    void* y = allocate(y_);
    run_and_keep(kernels::Convolution{ConvPass::forward, problem_.shape, a_, own.filter, nullptr, y});
    if (problem_.after) {
      std::tie(own.after, own.y_scale, own.y_shift) = std::tuple(*problem_.after, vector(1, 3), vector());
      run_and_keep(
          kernels::ChannelAffine{y_, own.after, y, own.y_scale, own.y_shift, nullptr, nullptr, nullptr, y});
    }
    own.y = output_like(y_, y);
    if (problem_.measures) {
      const kernels::ChannelMoments moments{y_, y, vector(), partials_for(y_)};
      run_and_keep(moments);
      std::tie(own.pivot, own.partials) = std::tuple(output<float>(floats(1, y_.channels)), own_partials());
      checks_.emplace_back([=, this] {
        return sums_match(y_.channels, statistics_of(shape_.summed(), own.partials, own.pivot),
                          statistics_of(y_, moments.partials, moments.pivot));
      });
    }
    enter(KernelCall(own));
    return own;
  }

  void set_up_backward(const kernels::DepthwiseForward& forward) {
    // The range keeps the filter's gradient well inside fp16's, and dy above its subnormals.
    const float range = std::min(1.0F, 64 / std::sqrt(static_cast<float>(y_.rows)));
    kernels::DepthwiseBackward own{shape_,        forward.before, forward.x,      forward.scale,
                                   forward.shift, vector(),       forward.filter, random(y_, -range, range)};
    void* d_filter = allocate(filter_);
    void* da = allocate(x_);
    run_and_keep(
        kernels::Convolution{ConvPass::filter_gradient, problem_.shape, a_, nullptr, own.dy, d_filter});
    run_and_keep(
        kernels::Convolution{ConvPass::data_gradient, problem_.shape, nullptr, own.filter, own.dy, da});
    void* g = da;
    if (problem_.before) {
      kernels::ChannelGradientSums sums{.matrix = x_,
                                        .activation = own.before,
                                        .dy = da,
                                        .x = own.x,
                                        .mean = own.mean,
                                        .scale = own.scale,
                                        .shift = own.shift,
                                        .partials = partials_for(x_)};
      run_and_keep(sums);
      sums.g = g = allocate(x_);  // A step does not store it, so only the comparison does.
      run_once(sums);
      own.partials = own_partials();
      checks_.emplace_back([=, this, ones = vector(1, 1)] {
        return sums_match(x_.channels, totals_of(shape_.summed(), own.partials, ones),
                          totals_of(x_, sums.partials, ones));
      });
    }
    own.g = output_like(x_, g);

    // The kernel for totals takes each group's row as two halves.
    const auto count = static_cast<int>(filter_.rows * filter_.channels);
    own.filter_partials = output<float>(floats(shape_.groups(), count));
    checks_.emplace_back([=, this] {
      const float* ones = random<float>(floats(1, count / 2), 1, 1);
      const float* total = totals_of({DType::fp32, 1, count / 2, shape_.groups()}, own.filter_partials, ones);
      void* rounded = allocate(filter_);
      run_once(kernels::Convert{
          .from = DType::fp32, .to = shape_.dtype, .count = count, .x = total, .y = rounded});
      return matches(filter_, rounded, d_filter);
    });
    enter(KernelCall(own));
  }

  DepthwiseProblem problem_;
  kernels::DepthwiseShape shape_;
  Matrix x_, y_, filter_;
  void* a_ = nullptr;
  std::vector<std::pair<Matrix, void*>> outputs_;
  std::vector<std::function<bool()>> checks_;
};

}  // namespace

std::string heat_name(const DepthwiseProblem& p) {
  const auto side = [](const char* format, std::optional<Activation> activation) {
    if (!activation) return std::string();
    return fmt::format(fmt::runtime(format), is_identity(*activation) ? "norm"
                                             : is_relu(*activation)   ? "relu"
                                                                      : activation->name());
  };
  const kernels::ConvShape& s = p.shape;
  return fmt::format("{}depthwise{}{}{} {} {}x{}x{}x{} by {}x{}, stride {}, padding {}",
                     side("{}+", p.before), side("+{}", p.after), p.measures ? "+moments" : "",
                     p.differentiates ? "+gradients" : "", name_of(s.dtype), s.batch, s.height, s.width,
                     s.in_channels, s.filter_height, s.filter_width, to_string(s.stride),
                     to_string(s.padding));
}

std::unique_ptr<Heat> make_heat(Device& device, const DepthwiseProblem& problem) {
  return std::make_unique<DepthwiseHeat>(device, problem);
}

}  // namespace kiln::cuda
