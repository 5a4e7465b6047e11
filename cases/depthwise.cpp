// kiln's own depthwise convolution, alone and with the passes on either side of it.
#include "harness/cases.h"

namespace kiln::harness {
namespace {

// Which of a `Stencil`'s inputs is which.
enum StencilInput { kImage, kTaps, kGain, kOffset, kGain2, kOffset2, kOldMean, kOldVariance };

struct Stencil {
  Shape image;
  int size;
  int stride = 1;
  Padding padding = size / 2;

  std::vector<CaseInput> inputs() const {
    const Shape vector{image.back()};
    const CaseInput gain{vector, Kind::vector, 1, 0.5};
    const CaseInput offset{vector, Kind::vector, 0.5, 0.5};
    return {{image, Kind::activation, 0.5, 2},
            {{image.back(), size, size, 1}, Kind::activation, 0, 1.0 / size},
            gain,
            offset,
            gain,
            offset,
            {vector, Kind::constant, 0.5, 0.5},
            {vector, Kind::constant, 4, 0.5}};
  }

  template <class Operand>
  Operand conv(const Operand& x, const std::vector<Operand>& in) const {
    return conv2d(x, in[kTaps], {stride, padding, static_cast<int>(image.back())});
  }

  template <class Operand>
  Operand after_norm(const std::vector<Operand>& in) const {
    return conv(silu(batch_norm(in[kImage], {in[kGain], in[kOffset], in[kOldMean], in[kOldVariance]})), in);
  }

  template <class Operand>
  static Operand second_norm(const Operand& y, const std::vector<Operand>& in) {
    return batch_norm(y, {in[kGain2], in[kOffset2], in[kOldMean], in[kOldVariance]});
  }

  template <class Formula>
  OpCase& add_to(Cases& cases, const char* name, const Formula& formula) const {
    OpCase& op = cases.add(fmt::format("{}_{}x{}s{}", name, size, size, stride), inputs(),
                           [formula, stencil = *this](const auto& in) { return formula(stencil, in); });
    op.compile.own_depthwise = Choice::always;
    return op;
  }
};

// The statistics of a result whose mean is a thousand times its spread.
double large_mean_error(Device& device, const Stencil& stencil) {
  const auto formula = [stencil](const auto& in) {
    return batch_norm(stencil.conv(in[kImage], in), {in[kGain], in[kOffset], in[kOldMean], in[kOldVariance]});
  };
  OpCase op{"", stencil.inputs(), formula, formula};
  op.inputs[kImage] = {stencil.image, Kind::activation, 1000, 1, true};
  op.inputs[kTaps] = {op.inputs[kTaps].shape, Kind::activation, 2, 1, true};
  const std::vector<Values> inputs = case_inputs(op, DType::fp32);
  return relative_error(run_kiln(op, inputs, DType::fp32, device, {.own_depthwise = Choice::always})[0],
                        run_oracle(op, inputs, DType::fp32)[0]);
}

}  // namespace

void depthwise_cases(Cases& cases) {
  const auto alone = [](const Stencil& s, const auto& in) { return s.conv(in[kImage], in); };
  const auto behind = [](const Stencil& s, const auto& in) { return s.after_norm(in); };
  const auto add_between = [&](const char* name, const Stencil& stencil) -> OpCase& {
    OpCase& op = stencil.add_to(cases, name, [](const Stencil& s, const auto& in) {
      const auto y = s.after_norm(in);
      return Stencil::second_norm(y, in) + y;
    });
    op.any_precision =
        false;  // The second norm cancels most of the first's gradients, and none of their rounding.
    return op;
  };
  // More than a tile each way, and a slice and a half.
  for (const int size : {3, 5, 7}) {
    for (const int stride : {1, 2})
      Stencil{{2, 8 * stride + 1, 19, size == 3 ? 24 : 8}, size, stride}.add_to(cases, "bn_silu_depthwise",
                                                                                behind);
  }
  Stencil{{3, 9, 7, 24}, 3}.add_to(cases, "depthwise", alone);
  Stencil{{3, 1, 2, 40}, 7}.add_to(cases, "depthwise_tiny", alone);
  Stencil{{2, 9, 19, 24}, 5}.add_to(cases, "depthwise_bn", [](const Stencil& s, const auto& in) {
    return Stencil::second_norm(s.conv(in[kImage], in), in);
  });
  add_between("depthwise_same", {{2, 6, 8, 8}, 3, 2, {0, 1, 0, 1}});
  add_between("depthwise_unpadded", {{2, 10, 9, 8}, 5, 2, 0});
  add_between("depthwise_mostly_padding", {{2, 3, 2, 8}, 3, 2, {5, 0, 4, 7}});
  // More than a band of the CPU's; several parts to an image; and several images to a group.
  add_between("depthwise_wide", {{1, 9, 131, 8}, 3, 1});
  add_between("depthwise_wide", {{1, 3, 131, 8}, 7, 2});
  add_between("depthwise_grouped_images", {{7, 9, 9, 8}, 3});

  const Stencil small{{3, 5, 7, 24}, 5};
  add_between("depthwise_running_statistics", small).training = false;
  small.add_to(cases, "bias_gelu_depthwise", [](const Stencil& s, const auto& in) {
    return s.conv(gelu(add_bias(in[kImage], in[kGain])), in);
  });
  small.add_to(cases, "depthwise_residual", [](const Stencil& s, const auto& in) {
    const auto x = add_bias(in[kImage], in[kGain]);
    return x + s.conv(x, in);
  });

  Cases inferred;
  for (const Stencil& stencil : {small, Stencil{{2, 35, 65, 8}, 3, 2}}) {
    const auto block = [](const Stencil& s, const auto& in) {
      const auto a = hard_swish(Stencil::second_norm(s.after_norm(in), in));
      return a * sigmoid(mean(a, {1, 2}, true));
    };
    OpCase& op = stencil.add_to(inferred, "fold_depthwise_gate", block);
    op.training = false;
    cases.check(op.name, inference_error, op);
  }
  cases.checks.push_back({"depthwise_large_mean", DType::fp32, 1e-3, [](Device& device, Cluster&) {
                            return large_mean_error(device, {{2, 12, 11, 8}, 3, 1, 0});
                          }});
}

}  // namespace kiln::harness
