// Which of kiln's launches cuDNN has a call for.
#include <algorithm>
#include <cmath>

#include "cuda/peers.h"
#include "kernels/channel_totals.h"
#include "kernels/elementwise.h"
#include "kernels/softmax.h"

namespace kiln::cuda {
namespace {

using namespace kernels;
using Op = PeerCall::Op;

template <class Struct, class Member>
size_t offset_of(Member Struct::*member) {
  static const Struct kSample{};
  return reinterpret_cast<const std::byte*>(&(kSample.*member)) -
         reinterpret_cast<const std::byte*>(&kSample);
}

// A step, seen as a call of `Kernel`.
template <class Kernel>
struct Found {
  const Step* step = nullptr;

  explicit operator bool() const { return step != nullptr; }
  const Kernel* operator->() const { return step->call.as<Kernel>(); }

  template <class T>
  std::optional<Step::Operand> operator[](T* Kernel::*member) const {
    const auto found = std::ranges::find(step->operands, offset_of(member), &Step::Operand::field);
    return found != step->operands.end() ? std::optional(*found) : std::nullopt;
  }
};

PoolShape matrix_shape(DType dtype, int64_t rows, int channels) {
  constexpr PoolAxis kPixel{1, 1, 1, 1, 0};
  return {dtype, rows, channels, kPixel, kPixel};
}

// The rows of a batch norm as the most nearly square image, since cuDNN is tuned for few large ones.
PoolShape image_shape(const ChannelMatrix& matrix) {
  int side = static_cast<int>(std::sqrt(matrix.rows));
  while (matrix.rows % (int64_t{side} * side) != 0) --side;
  const PoolAxis axis{side, side, 1, 1, 0};
  return {matrix.dtype, matrix.rows / side / side, matrix.channels, axis, axis};
}

bool has_whole_windows(const PoolShape& shape) {
  const auto whole = [](PoolAxis axis) {
    return axis.output == (axis.input + 2 * axis.padding - axis.size) / axis.stride + 1;
  };
  return whole(shape.rows) && whole(shape.columns);
}

class Rewriter {
 public:
  explicit Rewriter(const Program& program) : program_(program) {
    batch_norm();
    pool<MaxPool>(Op::max_pool);
    pool<AveragePool>(Op::average_pool);
    softmax();
    relu();
  }

  std::optional<Program> result() const {
    if (replacements_.empty()) return std::nullopt;
    Program rewritten = program_;
    rewritten.steps.clear();
    for (const Step& step : program_.steps) {
      const auto found = replacements_.find(&step);
      const std::optional<Step> kept = found != replacements_.end() ? found->second : step;
      if (kept) rewritten.steps.push_back(*kept);
    }
    return rewritten;
  }

 private:
  struct Binding {
    void* PeerCall::*field;
    std::optional<Step::Operand> operand;
  };

  template <class Kernel>
  Found<Kernel> find(const std::function<bool(Found<Kernel>)>& fits = {}) const {
    for (const Step& step : program_.steps) {
      if (step.call.as<Kernel>() != nullptr && (!fits || fits({&step}))) return {&step};
    }
    return {};
  }

  // The call takes the place of the last of `steps`.
  void replace(std::initializer_list<const Step*> steps, const PeerCall& call,
               std::initializer_list<Binding> bindings) {
    Step peer{.call = KernelCall(call), .layer = std::rbegin(steps)[0]->layer};
    for (const Binding& binding : bindings)
      peer.operands.push_back(
          {offset_of(binding.field), binding.operand.value().span, binding.operand.value().access});
    for (const Step* step : steps) replacements_[step] = std::nullopt;
    replacements_[std::rbegin(steps)[0]] = peer;
  }

  void batch_norm() {
    using Coefficients = BatchNormCoefficients;
    const auto moments = find<ChannelMoments>();
    const auto coefficients = find<Coefficients>();
    const auto affine =
        find<ChannelAffine>([](auto step) { return step[&ChannelAffine::scale].has_value(); });
    const auto sums = find<ChannelGradientSums>();
    const auto totals = find<AffineGradients>();
    const auto gradient = find<BatchNormGradient>();
    if (!moments || !coefficients || !affine || !sums || !totals || !gradient) return;
    const PoolShape shape = image_shape(affine->matrix);
    const Binding x{&PeerCall::x, affine[&ChannelAffine::x]};
    const Binding gamma{&PeerCall::gamma, coefficients[&Coefficients::gamma]};
    const Binding mean{&PeerCall::mean, coefficients[&Coefficients::mean]};
    const Binding inverse{&PeerCall::inverse_deviation, coefficients[&Coefficients::inverse_deviation]};
    replace({moments.step, coefficients.step, affine.step},
            {Op::batch_norm, false, shape, coefficients->epsilon},
            {x,
             gamma,
             mean,
             inverse,
             {&PeerCall::beta, coefficients[&Coefficients::beta]},
             {&PeerCall::y, affine[&ChannelAffine::y]}});
    replace({sums.step, totals.step, gradient.step}, {Op::batch_norm, true, shape, coefficients->epsilon},
            {x,
             gamma,
             mean,
             inverse,
             {&PeerCall::dy, sums[&ChannelGradientSums::dy]},
             {&PeerCall::dx, gradient[&BatchNormGradient::dx]},
             {&PeerCall::d_gamma, totals[&AffineGradients::d_gamma]},
             {&PeerCall::d_beta, totals[&AffineGradients::d_beta]}});
  }

  template <class Pool>
  void pool(Op op) {
    const auto forward = find<Pool>();
    const auto backward = find<PoolGradient>();
    if (!forward || !backward || !has_whole_windows(forward->shape)) return;
    const Binding x{&PeerCall::x, forward[&Pool::x]};
    const Binding y{&PeerCall::y, forward[&Pool::y]};
    replace({forward.step}, {op, false, forward->shape}, {x, y});
    replace(
        {backward.step}, {op, true, forward->shape},
        {x, y, {&PeerCall::dy, backward[&PoolGradient::dy]}, {&PeerCall::dx, backward[&PoolGradient::dx]}});
  }

  void softmax() {
    const auto forward = find<Softmax>([](auto step) { return step->shape.factor == 1; });
    const auto backward = find<SoftmaxGradient>();
    if (!forward || !backward) return;
    const PoolShape shape = matrix_shape(forward->shape.dtype, forward->shape.rows, forward->shape.columns);
    const Binding y{&PeerCall::y, forward[&Softmax::y]};
    replace({forward.step}, {Op::softmax, false, shape}, {{&PeerCall::x, forward[&Softmax::x]}, y});
    replace({backward.step}, {Op::softmax, true, shape},
            {y,
             {&PeerCall::dy, backward[&SoftmaxGradient::dy]},
             {&PeerCall::dx, backward[&SoftmaxGradient::dx]}});
  }

  void relu() {
    const auto forward =
        find<AddActivate>([](auto step) { return step->slope == 0 && !step[&AddActivate::b]; });
    const auto backward = find<ActivationGradient>([](auto step) { return step->slope == 0; });
    if (!forward || !backward) return;
    const PoolShape shape = matrix_shape(forward->dtype, 1, static_cast<int>(forward->count));
    const Binding x{&PeerCall::x, forward[&AddActivate::a]};
    const Binding y{&PeerCall::y, forward[&AddActivate::y]};
    replace({forward.step}, {Op::relu, false, shape}, {x, y});
    replace({backward.step}, {Op::relu, true, shape},
            {x,
             y,
             {&PeerCall::dy, backward[&ActivationGradient::dy]},
             {&PeerCall::dx, backward[&ActivationGradient::dx]}});
  }

  const Program& program_;
  std::map<const Step*, std::optional<Step>> replacements_;
};

}  // namespace

std::optional<Program> with_cudnn_ops(const Program& unfused) { return Rewriter(unfused).result(); }

}  // namespace kiln::cuda
