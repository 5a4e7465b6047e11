// Which of kiln's launches cuDNN has a call for.
#include <algorithm>
#include <cmath>

#include "cuda/baselines.h"
#include "kernels/channel_totals.h"
#include "kernels/pointwise.h"
#include "kernels/softmax.h"

namespace kiln::cuda {
namespace {

using namespace kernels;
using Op = BaselineCall::Op;

template <class Struct, class Member>
size_t offset_of(Member Struct::*member) {
  static const Struct kSample{};
  return reinterpret_cast<const std::byte*>(&(kSample.*member)) -
         reinterpret_cast<const std::byte*>(&kSample);
}

// An instruction, seen as a call of `Kernel`.
template <class Kernel>
struct Found {
  const Instruction* instruction = nullptr;

  explicit operator bool() const { return instruction != nullptr; }
  const Kernel* operator->() const { return instruction->call.as<Kernel>(); }

  template <class T>
  std::optional<Instruction::Operand> operator[](T* Kernel::*member) const {
    const auto found =
        std::ranges::find(instruction->operands, offset_of(member), &Instruction::Operand::field);
    return found != instruction->operands.end() ? std::optional(*found) : std::nullopt;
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
    for (const Instruction& instruction : program.instructions) {
      if (instruction.call.as<ChannelAffine>() != nullptr) batch_norm({&instruction});
    }
    pool<MaxPool>(Op::max_pool);
    pool<AveragePool>(Op::average_pool);
    softmax();
    relu();
  }

  std::optional<Program> result() const {
    if (replacements_.empty()) return std::nullopt;
    Program rewritten = program_;
    rewritten.instructions.clear();
    for (const Instruction& instruction : program_.instructions) {
      const auto found = replacements_.find(&instruction);
      const std::optional<Instruction> kept = found != replacements_.end() ? found->second : instruction;
      if (kept) rewritten.instructions.push_back(*kept);
    }
    return rewritten;
  }

 private:
  struct Binding {
    void* BaselineCall::*field;
    std::optional<Instruction::Operand> operand;
  };

  template <class Kernel>
  Found<Kernel> find(const std::function<bool(Found<Kernel>)>& fits = {}) const {
    for (const Instruction& instruction : program_.instructions) {
      if (instruction.call.as<Kernel>() != nullptr && (!fits || fits({&instruction}))) return {&instruction};
    }
    return {};
  }

  // The call takes the place of the last of `instructions`.
  void replace(std::initializer_list<const Instruction*> instructions, const BaselineCall& call,
               std::initializer_list<Binding> bindings) {
    Instruction baseline{.call = KernelCall(call), .layer = std::rbegin(instructions)[0]->layer};
    for (const Binding& binding : bindings)
      baseline.operands.push_back(
          {offset_of(binding.field), binding.operand.value().span, binding.operand.value().access});
    for (const Instruction* instruction : instructions) replacements_[instruction] = std::nullopt;
    replacements_[std::rbegin(instructions)[0]] = baseline;
  }

  // The instruction that has `operand`'s memory in that field.
  template <class Kernel, class T>
  Found<Kernel> find_with(T* Kernel::*field, const std::optional<Instruction::Operand>& operand) const {
    return find<Kernel>([&](Found<Kernel> instruction) {
      const std::optional<Instruction::Operand> own = instruction[field];
      return own && operand && own->span.overlaps(operand->span);
    });
  }

  void batch_norm(Found<ChannelAffine> affine) {
    using Coefficients = BatchNormCoefficients;
    const auto coefficients = find_with(&Coefficients::scale, affine[&ChannelAffine::scale]);
    const auto sums = find_with(&ChannelGradientSums::scale, affine[&ChannelAffine::scale]);
    const auto gradient = find_with(&BatchNormGradient::scale, affine[&ChannelAffine::scale]);
    if (!coefficients || !sums || !gradient) return;
    const auto moments = find_with(&ChannelMoments::partials, coefficients[&Coefficients::partials]);
    const auto totals = find_with(&AffineGradients::partials, sums[&ChannelGradientSums::partials]);
    if (!moments || !totals) return;
    const PoolShape shape = image_shape(affine->matrix);
    const Binding x{&BaselineCall::x, affine[&ChannelAffine::x]};
    const Binding gamma{&BaselineCall::gamma, coefficients[&Coefficients::gamma]};
    const Binding mean{&BaselineCall::mean, coefficients[&Coefficients::mean]};
    const Binding inverse{&BaselineCall::inverse_deviation, coefficients[&Coefficients::inverse_deviation]};
    replace({moments.instruction, coefficients.instruction, affine.instruction},
            {Op::batch_norm, false, shape, coefficients->epsilon},
            {x,
             gamma,
             mean,
             inverse,
             {&BaselineCall::beta, coefficients[&Coefficients::beta]},
             {&BaselineCall::y, affine[&ChannelAffine::y]}});
    replace({sums.instruction, totals.instruction, gradient.instruction},
            {Op::batch_norm, true, shape, coefficients->epsilon},
            {x,
             gamma,
             mean,
             inverse,
             {&BaselineCall::dy, sums[&ChannelGradientSums::dy]},
             {&BaselineCall::dx, gradient[&BatchNormGradient::dx]},
             {&BaselineCall::d_gamma, totals[&AffineGradients::d_gamma]},
             {&BaselineCall::d_beta, totals[&AffineGradients::d_beta]}});
  }

  template <class Pool>
  void pool(Op op) {
    const auto forward = find<Pool>();
    const auto backward = find<PoolGradient>();
    if (!forward || !backward || !has_whole_windows(forward->shape)) return;
    const Binding x{&BaselineCall::x, forward[&Pool::x]};
    const Binding y{&BaselineCall::y, forward[&Pool::y]};
    replace({forward.instruction}, {op, false, forward->shape}, {x, y});
    replace({backward.instruction}, {op, true, forward->shape},
            {x,
             y,
             {&BaselineCall::dy, backward[&PoolGradient::dy]},
             {&BaselineCall::dx, backward[&PoolGradient::dx]}});
  }

  void softmax() {
    const auto forward = find<Softmax>([](auto instruction) { return instruction->shape.factor == 1; });
    const auto backward = find<SoftmaxGradient>();
    if (!forward || !backward) return;
    const PoolShape shape = matrix_shape(forward->shape.dtype, forward->shape.rows, forward->shape.columns);
    const Binding y{&BaselineCall::y, forward[&Softmax::y]};
    replace({forward.instruction}, {Op::softmax, false, shape},
            {{&BaselineCall::x, forward[&Softmax::x]}, y});
    replace({backward.instruction}, {Op::softmax, true, shape},
            {y,
             {&BaselineCall::dy, backward[&SoftmaxGradient::dy]},
             {&BaselineCall::dx, backward[&SoftmaxGradient::dx]}});
  }

  // A chain that only loads its inputs, and applies ReLU's `code` to them.
  Found<Pointwise> find_relu(Code code, int inputs) const {
    return find<Pointwise>([=](Found<Pointwise> chain) {
      const Statement& last = chain->program[inputs];
      return chain->length == inputs + 1 && last.code == code && is_relu(activation_of(last));
    });
  }

  void relu() {
    const auto forward = find_relu(Code::activate, 1);
    const auto backward = find_relu(Code::activation_result_gradient, 2);
    if (!forward || !backward) return;
    const PoolShape shape =
        matrix_shape(forward->inputs[0].dtype, 1, static_cast<int>(forward->kept_elements()));
    const Binding x{&BaselineCall::x, forward.instruction->operands[0]};
    const Binding y{&BaselineCall::y, forward.instruction->operands[1]};
    const std::vector<Instruction::Operand>& operands = backward.instruction->operands;
    const Binding dy{&BaselineCall::dy, operands[backward->program[backward->program[2].b].which]};
    replace({forward.instruction}, {Op::relu, false, shape}, {x, y});
    replace({backward.instruction}, {Op::relu, true, shape}, {x, y, dy, {&BaselineCall::dx, operands[2]}});
  }

  const Program& program_;
  std::map<const Instruction*, std::optional<Instruction>> replacements_;
};

}  // namespace

std::optional<Program> with_cudnn_ops(const Program& unfused) { return Rewriter(unfused).result(); }

}  // namespace kiln::cuda
