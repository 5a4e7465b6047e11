// Squeeze-excite, drop path and layer scale, with the passes that they join.
#include "harness/cases.h"

namespace kiln::harness {
namespace {

// Which of `gated_inputs` is which.
enum GatedInput { kGated, kBeside, kWeight, kBias, kKnownMean, kKnownVariance, kMixer, kFactor };

std::vector<CaseInput> gated_inputs(const Shape& shape) {
  const Shape vector{shape.back()};
  const int64_t mixed = std::min<int64_t>(shape.back(), 64);
  return {{shape, Kind::activation, 0.5, 2},
          {shape},
          {vector, Kind::vector, 1, 0.5},
          {vector, Kind::vector, 0, 0.5},
          {vector, Kind::constant, 0.5, 0.5},
          {vector, Kind::constant, 4, 0.5},
          {{mixed, 1, 1, mixed}, Kind::activation, 0, 0.3},
          {vector, Kind::vector, 0.5, 1}};
}

template <class Operand>
Operand normed(const std::vector<Operand>& in) {
  return batch_norm(in[kGated], {in[kWeight], in[kBias], in[kKnownMean], in[kKnownVariance]});
}

// The gate depends strongly on the mean, so that the gradient along that path is no small part of the whole.
template <class Operand>
Operand excited(const Operand& a, const std::vector<Operand>& in) {
  return a * sigmoid(mean(a, {1, 2}, true) * in[kFactor] * 3);
}

}  // namespace

void gates_cases(Cases& cases) {
  const auto inner = [](const auto& in) { return excited(silu(normed(in)), in); };
  // One part; several; two tiles of columns; two panels on the CPU; and a width that is left to the chains.
  for (const Shape& shape : {Shape{3, 7, 5, 24}, Shape{2, 23, 35, 8}, Shape{2, 3, 5, 296},
                             Shape{2, 2, 3, 2056}, Shape{3, 7, 5, 18}})
    cases.add(fmt::format("bn_silu_gate_c{}", shape.back()), gated_inputs(shape), inner);

  const std::vector<CaseInput> inputs = gated_inputs({6, 5, 3, 24});
  cases.add("bn_silu_gate_running_statistics", inputs, inner).training = false;
  cases.add("bn_gate_drop_path_add_silu_two_gradients", inputs, [](const auto& in) {
    const auto y = silu(drop_path(excited(normed(in), in), 0.4F) + in[kBeside]);
    return y * 0.5F + y;
  });
  cases.add("bn_drop_path_add_relu", inputs,
            [](const auto& in) { return relu(in[kBeside] + drop_path(normed(in), 0.4F)); });
  cases
      .add("bn_gate_only_its_mean_has_a_gradient", inputs,
           [](const auto& in) {
             const auto a = silu(normed(in));
             const auto pooled = mean(a, {1, 2}, true);
             return stop_gradient(a * pooled) * pooled;
           })
      .stops_gradient = true;
  cases
      .add("bn_gate_only_its_product_has_a_gradient", inputs,
           [](const auto& in) {
             const auto a = silu(normed(in));
             return a * stop_gradient(sum(a, {1, 2}, true));
           })
      .stops_gradient = true;
  cases.add("drop_path", {{{7, 19}}}, [](const auto& in) { return drop_path(in[0], 0.4F); });
  cases.add("conv_layer_scale_drop_path_add", inputs, [](const auto& in) {
    return in[kBeside] +
           drop_path(add_bias(conv2d(in[kGated], in[kMixer], {}), in[kBias]) * in[kFactor], 0.4F);
  });

  // As ConvNeXt starts. The weights stand for the loss scale.
  std::vector<CaseInput> tiny = inputs;
  tiny[kGated].deviation = 5000;
  tiny[kMixer].deviation = 0.02;
  tiny[kFactor] = {tiny[kFactor].shape, Kind::constant, 1e-6, 0};
  tiny[kBias].kind = Kind::constant;
  OpCase& op = cases.add("conv_tiny_layer_scale", tiny, [](const auto& in) {
    return add_bias(conv2d(in[kGated], in[kMixer], {}), in[kBias]) * in[kFactor];
  });
  op.weights = case_weights(elements(tiny[kGated].shape), DType::bf16);
  for (double& weight : op.weights) weight *= 8192;
}

}  // namespace kiln::harness
