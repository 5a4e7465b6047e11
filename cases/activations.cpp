// An activation gets the cases of every fused kernel by being in the list.
#include "harness/cases.h"

namespace kiln::harness {
namespace {

// Which of `inputs_of` is which.
enum Input { kX, kResidual, kGamma, kBeta, kGamma2, kBeta2, kRunningMean, kRunningVar, kFilter, kCoarse };

// The gammas are large enough to reach ReLU6's upper kink, and some of the second are negative.
std::vector<CaseInput> inputs_of(int channels) {
  const Shape image{2, 9, 3, channels};
  const Shape vector{channels};
  return {{image, Kind::activation, 0.5, 2},
          {image},
          {vector, Kind::vector, 3, 0.5},
          {vector, Kind::vector, 0, 0.5},
          {vector, Kind::vector},
          {vector, Kind::vector},
          {vector, Kind::constant, 0.5, 0.5},
          {vector, Kind::constant, 4, 0.5},
          {{channels, 1, 1, channels}, Kind::activation, 0, 0.2},
          {{2, 3, 1, channels}, Kind::activation, 0, 3}};
}

template <class Operand>
Operand norm(const std::vector<Operand>& in, Input x, Input gamma, Input beta) {
  return batch_norm(in[x], {in[gamma], in[beta], in[kRunningMean], in[kRunningVar]});
}

void add_fused(Cases& cases, Activation f, int channels) {
  const auto add = [&](const char* before, const char* after, auto formula) {
    const std::string name = fmt::format("act_{}_{}{}_c{}", before, f.name(), after, channels);
    cases.add(name, inputs_of(channels), formula).trusts_functor = true;
  };
  const auto first = [](const auto& in) { return norm(in, kX, kGamma, kBeta); };
  const auto second = [](const auto& in) { return norm(in, kResidual, kGamma2, kBeta2); };
  const auto tail = [=](const auto& in) { return activate(first(in) + in[kResidual], f); };

  add("bn", "", [=](const auto& in) { return activate(first(in), f); });
  add("bn_add", "", tail);
  add("bn_pair", "", [=](const auto& in) { return activate(first(in) + second(in), f); });
  add("bn_add", "_strided_shortcut", [=](const auto& in) {
    const auto y = tail(in);
    return conv2d(y, in[kFilter], {.stride = 2}) + avg_pool(y, {.size = 2, .ceil_mode = true});
  });
  // Under the second norm many windows are all negative, where the largest input need not win.
  add("bn", "_max_pool", [=](const auto& in) {
    return max_pool(activate(second(in), f), {.size = 3, .stride = 2, .padding = 1});
  });
  add("bias", "", [=](const auto& in) { return activate(add_bias(in[kX], in[kBeta]), f); });
  add("upsample_add", "",
      [=](const auto& in) { return activate(in[kX] + upsample_nearest(in[kCoarse], 3), f); });
}

// These take only whole vectors. Whole numbers make a product exact, so no rounding decides a kink.
void add_vector_kernels(Cases& cases, Activation f) {
  const auto add = [&](const char* before, const char* after, auto formula) {
    std::vector<CaseInput> inputs = inputs_of(16);
    inputs[kX].whole = true;
    inputs[kFilter] = {inputs[kFilter].shape, Kind::activation, 0, 0.5, true};
    inputs[kCoarse] = {{16, 3, 3, 1}, Kind::activation, 0, 0.3};
    OpCase& op = cases.add(fmt::format("act_{}_{}_{}", before, f.name(), after), inputs, formula);
    op.trusts_functor = true;
    op.compile = {.own_products = Choice::always, .own_depthwise = Choice::always};
  };
  const auto inner = [=](const auto& in) { return activate(norm(in, kX, kGamma, kBeta), f); };
  add("bn", "depthwise",
      [=](const auto& in) { return conv2d(inner(in), in[kCoarse], {.padding = 1, .groups = 16}); });
  add("bn", "gate", [=](const auto& in) { return activate(inner(in) * in[kGamma2] + in[kResidual], f); });
  add("product", "product", [=](const auto& in) {
    return conv2d(activate(add_bias(conv2d(in[kX], in[kFilter], {}), in[kBeta]), f), in[kFilter], {});
  });
}

void add_textbook_formulas(Cases& cases) {
  const auto add = [&](const char* name, auto formula) {
    cases.add(name, {{{3, 7, 11, 13}, Kind::activation, 0, 4}}, formula);
  };
  add("relu6", [](const auto& in) { return relu6(in[0]); });
  add("sigmoid", [](const auto& in) { return sigmoid(in[0]); });
  add("tanh", [](const auto& in) { return tanh(in[0]); });
  add("softplus", [](const auto& in) { return softplus(in[0]); });
  add("silu", [](const auto& in) { return silu(in[0]); });
  add("gelu", [](const auto& in) { return gelu(in[0]); });
  add("hard_sigmoid", [](const auto& in) { return hard_sigmoid(in[0]); });
  add("hard_swish", [](const auto& in) { return hard_swish(in[0]); });
}

}  // namespace

void activations_cases(Cases& cases) {
  add_textbook_formulas(cases);
  Activation::for_each([&](Activation listed) {
    const Activation f = is_identity(listed) ? activations::Rectifier{0.1F} : listed;
    cases
        .add(fmt::format("act_chain_{}", f.name()), {{{3, 5, 19}, Kind::activation, 0, 4}},
             [f](const auto& in) { return activate(in[0], f) * in[0]; })
        .trusts_functor = true;
    // 16 bytes at a time, and one element at a time in two ragged tiles. A thread has several rows.
    for (const int channels : {40, 35}) add_fused(cases, f, channels);
    add_vector_kernels(cases, f);
    // Half a vector, which only a rectifier has a kernel for, so the grid is not the one that it would have.
    if (f.is<activations::Silu>()) add_fused(cases, f, 38);
  });
}

}  // namespace kiln::harness
