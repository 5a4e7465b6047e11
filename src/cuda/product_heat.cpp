#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "cuda/heat.h"
#include "kernels/pool.h"

namespace kiln::cuda {
namespace {

using kernels::ProductProblem;

class ProductHeat : public Heat {
 public:
  ProductHeat(Device& device, const ProductProblem& problem)
      : Heat(device, problem.shape.dtype),
        problem_(problem),
        matrix_(problem.result()),
        expected_(allocate(matrix_)),
        actual_(allocate(matrix_)) {
    enter(problem.pools ? set_up_image_sums() : problem.is_forward() ? set_up_affine() : set_up_sums());
  }

  bool is_right() override {
    spoil(matrix_, actual_);
    run_own();
    return check_rest_() && matches(matrix_, actual_, expected_);
  }

 private:
  bool rectifies() const { return problem_.activation.is<kernels::Rectifier>(); }

  // With a slope, a wrong bit of a mask shows on either side of zero. All other activations share a kernel,
  // and a smooth one stands for them, since at a kink rounding alone would decide a derivative.
  Activation activation() const {
    return rectifies() ? Activation(kernels::Rectifier{0.5F}) : activations::Silu{};
  }

  kernels::ChannelAffine keeping_activation(kernels::ChannelAffine pass) {
    pass.activation = activation();
    pass.mask = rectifies() ? allocate_mask(matrix_) : nullptr;
    pass.derivatives = rectifies() ? nullptr : allocate(matrix_);
    return pass;
  }

  float* vector(float low = -1, float high = 1) {
    return random<float>(floats(1, matrix_.channels), low, high);
  }

  kernels::Convolution convolve(int depth) {
    const bool forward = problem_.is_forward();
    const float range = 3 / std::sqrt(static_cast<float>(depth));
    const void* left = random({matrix_.dtype, matrix_.rows, depth});
    kernels::ConvShape shape = problem_.shape;
    (forward ? shape.in_channels : shape.out_channels) = depth;
    const kernels::Convolution conv{.pass = problem_.pass,
                                    .shape = shape,
                                    .x = forward ? left : nullptr,
                                    .filter = random({matrix_.dtype, matrix_.channels, depth}, -range, range),
                                    .y = forward ? nullptr : left,
                                    .result = allocate(matrix_)};
    run_and_keep(conv);
    return conv;
  }

  KernelCall set_up_affine() {
    const kernels::Convolution first = convolve(problem_.depth());
    const kernels::Convolution second =
        problem_.depth2 > 0 ? convolve(problem_.depth2) : kernels::Convolution{};
    kernels::ChannelAffine pass =
        keeping_activation({.matrix = matrix_,
                            .x = first.result,
                            .scale = vector(0.5F, 1.5F),
                            .shift = vector(),
                            .residual = problem_.adds ? random(matrix_) : second.result,
                            .residual_scale = problem_.depth2 > 0 ? vector(0.5F, 1.5F) : nullptr,
                            .y = expected_});
    run_and_keep(pass);
    const kernels::ChannelAffine plain = std::exchange(pass, keeping_activation(pass));
    check_rest_ = [this, plain, pass, scratch = first.result] {
      void* gated = through(pass, allocate(matrix_));
      return matches(matrix_, gated, through(plain, scratch));
    };
    pass.x = nullptr;
    pass.y = actual_;
    if (!problem_.adds) pass.residual = nullptr;
    return KernelCall(kernels::ProductAffine{problem_.depth(), problem_.depth2, first.x, first.filter,
                                             second.x, second.filter, pass});
  }

  // Masks may differ where rounding decides the sign, so they are compared by what they do to y itself.
  void* through(const kernels::ChannelAffine& forward, void* g) {
    run_once(kernels::ChannelGradientSums{.matrix = matrix_,
                                          .activation = activation(),
                                          .dy = expected_,
                                          .mask = forward.mask,
                                          .derivatives = forward.derivatives,
                                          .g = g,
                                          .partials = partials_for(matrix_)});
    return g;
  }

  KernelCall set_up_sums() {
    const kernels::Convolution conv = convolve(problem_.depth());
    const kernels::ChannelAffine forward =
        keeping_activation({.matrix = matrix_, .x = random(matrix_), .y = expected_});
    run_once(forward);
    kernels::ShortcutGradientSums pass{.matrix = matrix_,
                                       .activation = activation(),
                                       .sampled = problem_.sampled,
                                       .dy = conv.result,
                                       .dy2 = problem_.adds ? random(matrix_) : nullptr,
                                       .mask = forward.mask,
                                       .derivatives = forward.derivatives,
                                       .x = problem_.weighs ? random(matrix_) : nullptr,
                                       .mean = problem_.weighs ? vector() : nullptr,
                                       .g = expected_,
                                       .partials = partials_for(matrix_)};
    if (problem_.sampled.skips()) {
      run_and_keep(pass);
    } else {
      run_and_keep(kernels::ChannelGradientSums{matrix_, activation(), pass.dy, pass.dy2, pass.mask,
                                                pass.derivatives, pass.x, pass.mean, nullptr, nullptr, pass.g,
                                                pass.partials});
    }
    const float* ones = vector(1, 1);
    const float* expected_sums = totals_of(matrix_, pass.partials, ones);
    spoil(floats(matrix_.partial_count(), 1), pass.partials);
    check_rest_ = [=, this, partials = pass.partials] {
      return sums_match(matrix_.channels, totals_of(matrix_, partials, ones), expected_sums);
    };
    pass.dy = nullptr;
    pass.g = actual_;
    return KernelCall(kernels::ProductSums{problem_.depth(), conv.y, conv.filter, pass});
  }

  KernelCall set_up_image_sums() {
    const kernels::Convolution conv = convolve(problem_.depth());
    const kernels::ConvShape& shape = problem_.shape;
    const auto matrices = kernels::ImageMatrices::of(shape.dtype, static_cast<int>(shape.batch),
                                                     shape.height * shape.width, matrix_.channels);
    const Matrix table = floats(shape.batch * matrices.parts(), matrix_.channels);
    kernels::ImageSums pass{matrices, activation(),          true, expected_ = conv.result, nullptr,
                            vector(), allocate<float>(table)};
    run_and_keep(pass);
    float* expected_sums = std::exchange(pass.sums, allocate<float>(table));
    spoil(table, pass.sums);
    // The two kernels share an image's rows out among its parts in different ways.
    const auto by_image = [=, this](const float* sums) {
      const Matrix means = floats(shape.batch, matrix_.channels);
      const kernels::PoolAxis parts{matrices.parts(), 1, matrices.parts(), 1, 0};
      const kernels::AveragePool pool{
          .shape = {DType::fp32, shape.batch, matrix_.channels, parts, {1, 1, 1, 1, 0}},
          .x = sums,
          .y = allocate(means)};
      run_once(pool);
      return pool.y;
    };
    check_rest_ = [=, this] {
      return matches(floats(shape.batch, matrix_.channels), by_image(pass.sums), by_image(expected_sums));
    };
    pass.x = nullptr;
    return KernelCall(kernels::ProductImageSums{problem_.depth(), conv.x, conv.filter, actual_, pass});
  }

  ProductProblem problem_;
  Matrix matrix_;
  void* expected_;
  void* actual_;
  std::function<bool()> check_rest_;  // What is kept of the activation, or the sums.
};

}  // namespace

std::string heat_name(const ProductProblem& p) {
  return fmt::format("{}{}{}{} {} {}x{}x{}x{}{} to {}{}",
                     p.pools          ? kernels::ProductImageSums::kName
                     : p.is_forward() ? kernels::ProductAffine::kName
                                      : kernels::ProductSums::kName,
                     p.adds ? "+add" : "", p.weighs ? "+norm" : "",
                     p.activation.is<kernels::Rectifier>() ? "" : "+activation", name_of(p.shape.dtype),
                     p.shape.batch, p.shape.height, p.shape.width, p.depth(),
                     p.depth2 > 0 ? fmt::format("+{}", p.depth2) : "", p.result().channels,
                     p.sampled.skips() ? fmt::format(" stride {}", p.sampled.stride.value()) : "");
}

std::unique_ptr<Heat> make_heat(Device& device, const ProductProblem& problem) {
  return std::make_unique<ProductHeat>(device, problem);
}

}  // namespace kiln::cuda
