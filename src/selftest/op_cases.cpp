// Sizes are odd on purpose, and no two axes are alike. Channel counts cover every vector width, more than
// one tile of columns, and a ragged last tile.
#include "selftest/op_cases.h"

namespace kiln::selftest {
namespace {

using Kind = CaseInput::Kind;

// `formula` is generic, so the same text runs on kiln's tensors and on the oracle's arrays.
template <class Formula>
OpCase make(std::string name, std::vector<CaseInput> inputs, Formula formula) {
  return {std::move(name), std::move(inputs), formula, formula};
}

OpCase in_fp32_only(OpCase op) {
  op.any_precision = false;
  return op;
}

// x, the four vectors of a batch norm, and a residual.
std::vector<CaseInput> norm_inputs(const Shape& shape) {
  const Shape vector{shape.back()};
  return {{shape, Kind::activation, 0.5, 2}, {vector, Kind::vector, 1, 0.5},
          {vector, Kind::vector, 0, 0.5},    {vector, Kind::constant, 0.5, 0.5},
          {vector, Kind::constant, 4, 0.5},  {shape}};
}

template <class Operand>
Operand norm(const Operand& x, const std::vector<Operand>& in) {
  return batch_norm(x, {in[1], in[2], in[3], in[4]});
}

void add_elementwise(std::vector<OpCase>& cases) {
  const CaseInput x{{3, 7, 11, 13}};
  cases.push_back(make("add", {x, x}, [](const auto& in) { return in[0] + in[1]; }));
  cases.push_back(make("add_relu", {x, x}, [](const auto& in) { return relu(in[0] + in[1]); }));
  cases.push_back(make("add_relu_two_gradients", {x, x}, [](const auto& in) {
    const auto y = relu(in[0] + in[1]);
    return y * 0.5F + y;
  }));
  cases.push_back(make("leaky_relu", {x}, [](const auto& in) { return leaky_relu(in[0], 0.1F); }));
  cases.push_back(
      make("fan_out", {x}, [](const auto& in) { return (in[0] + in[0]) + (in[0] * 0.5F + relu(in[0])); }));
  cases.push_back(
      make("pad_channels", {{{2, 5, 3, 16}}}, [](const auto& in) { return pad_channels(in[0], 8, 16); }));
  cases.push_back(make("pad_channels_odd", {x}, [](const auto& in) { return pad_channels(in[0], 3, -2); }));
}

void add_dropouts(std::vector<OpCase>& cases) {
  const CaseInput x{{3, 7, 11, 13}};
  const auto twice = [](const auto& in) { return dropout(dropout(in[0], 0.2F), 0.5F); };
  cases.push_back(make("dropout", {x}, twice));
  cases.push_back(make("dropout_in_inference", {x}, [twice](const auto& in) { return twice(in) * 2; }));
  cases.back().training = false;
}

void add_rearrangements(std::vector<OpCase>& cases) {
  cases.push_back(make("reshape", {{{3, 10, 7}}}, [](const auto& in) { return reshape(in[0], {6, 35}); }));
  cases.push_back(make("transpose", {{{3, 2, 37, 70}}}, [](const auto& in) { return transpose(in[0]); }));
  cases.push_back(make("reshapes_around_products", {{{3, 40}}, {{6, 5}}}, [](const auto& in) {
    return reshape(linear(reshape(transpose(reshape(in[0], {3, 5, 8})), {24, 5}), in[1]), {3, 48});
  }));
  for (const int channels : {3, 18, 24}) {
    cases.push_back(make(fmt::format("upsample_add_relu_c{}", channels),
                         {{{2, 3, 5, channels}}, {{2, 12, 20, channels}}},
                         [](const auto& in) { return relu(in[1] + upsample_nearest(in[0], 4)); }));
  }
  cases.push_back(
      make("upsample", {{{3, 5, 2, 4}}}, [](const auto& in) { return upsample_nearest(in[0], 3); }));
}

void add_routing(std::vector<OpCase>& cases) {
  cases.push_back(make("softmax_temperature", {{{11, 3}, Kind::activation, 0, 20}},
                       [](const auto& in) { return softmax(in[0], 30); }));
  // Far from zero, where a softmax that forgot the maximum overflows.
  cases.push_back(make("softmax_wide", {{{3, 2101}, Kind::activation, 100}},
                       [](const auto& in) { return softmax(in[0]); }));
  for (const Shape& shape :
       {Shape{2, 5, 7, 5}, Shape{4, 7, 5, 18}, Shape{2, 13, 11, 16}, Shape{2, 1, 2, 2052}}) {
    cases.push_back(make(fmt::format("mix_experts_c{}", shape[3]),
                         {{{shape[0], shape[1], shape[2], 3 * shape[3]}}, {{shape[0], 3}}},
                         [](const auto& in) { return mix_experts(in[0], in[1]); }));
  }
}

void add_channelwise(std::vector<OpCase>& cases) {
  const auto tail = [](const auto& in) { return relu(norm(in[0], in) + in[5]); };
  for (const Shape& shape : {Shape{3, 7, 5, 1}, Shape{2, 9, 7, 3}, Shape{5, 11, 7, 18}, Shape{3, 5, 7, 36},
                             Shape{7, 13, 15, 64}, Shape{3, 9, 5, 296}, Shape{3, 2, 3, 2056}}) {
    cases.push_back(make(fmt::format("bn_add_relu_c{}", shape.back()), norm_inputs(shape), tail));
  }
  const std::vector<CaseInput> inputs = norm_inputs({3, 11, 9, 24});
  cases.push_back(make("bn", inputs, [](const auto& in) { return norm(in[0], in); }));
  cases.push_back(make("bn_relu", inputs, [](const auto& in) { return relu(norm(in[0], in)); }));
  cases.push_back(
      make("bn_leaky_relu", inputs, [](const auto& in) { return leaky_relu(norm(in[0], in), 0.1F); }));
  cases.push_back(make("bn_add", inputs, [](const auto& in) { return in[5] + norm(in[0], in); }));
  cases.push_back(
      make("bn_add_own_input", inputs, [](const auto& in) { return relu(norm(in[0], in) + in[0]); }));
  cases.push_back(make("bn_add_relu_two_gradients", inputs, [tail](const auto& in) {
    const auto y = tail(in);
    return y * 0.5F + y;
  }));
  cases.push_back(make("bn_relu_two_gradients", inputs, [](const auto& in) {
    const auto y = relu(norm(in[0], in));
    return y * 0.5F + y;
  }));
  cases.push_back(in_fp32_only(
      make("bn_shared", inputs, [](const auto& in) { return relu(norm(in[0], in) + norm(in[5], in)); })));
  cases.push_back(make("bn_running_statistics", inputs, tail));
  cases.back().training = false;

  const std::vector<CaseInput> biased{{{5, 3, 7, 10}}, {{10}, Kind::vector}};
  cases.push_back(make("bias", biased, [](const auto& in) { return add_bias(in[0], in[1]); }));
  cases.push_back(make("bias_relu", biased, [](const auto& in) { return relu(add_bias(in[0], in[1])); }));
}

// The inputs of a batch norm, and a gamma and a beta for a second one. Some gammas are negative.
std::vector<CaseInput> two_norm_inputs(const Shape& shape) {
  std::vector<CaseInput> inputs = norm_inputs(shape);
  inputs.insert(inputs.end(), 2, {{shape.back()}, Kind::vector});
  return inputs;
}

template <class Operand>
Operand second_norm(const Operand& x, const std::vector<Operand>& in) {
  return batch_norm(x, {in[6], in[7], in[3], in[4]});
}

void add_shortcuts(std::vector<OpCase>& cases) {
  const auto pair = [](const auto& in) { return norm(in[0], in) + second_norm(in[5], in); };
  const auto strided = [](const auto& in) {
    const auto y = relu(norm(in[0], in) + in[5]);
    return conv2d(y, in[6], {.stride = 2}) + avg_pool(y, {.size = 2, .ceil_mode = true});
  };
  for (const Shape& shape : {Shape{2, 9, 7, 3}, Shape{5, 10, 7, 18}, Shape{3, 7, 12, 40}}) {
    const int64_t channels = shape.back();
    cases.push_back(make(fmt::format("bn_pair_relu_c{}", channels), two_norm_inputs(shape),
                         [pair](const auto& in) { return relu(pair(in)); }));
    std::vector<CaseInput> inputs = norm_inputs(shape);
    inputs.push_back({{channels, 1, 1, channels}, Kind::activation, 0, 0.2});
    cases.push_back(make(fmt::format("bn_add_relu_strided_shortcut_c{}", channels), inputs, strided));
  }
  const std::vector<CaseInput> wide = two_norm_inputs({3, 2, 3, 2056});
  cases.push_back(make("bn_pair", wide, pair));
  cases.push_back(make("bn_pair_two_gradients", wide, [pair](const auto& in) {
    const auto y = leaky_relu(pair(in), 0.1F);
    return y * 0.5F + y;
  }));
  // The strided gradient comes second here, and first above.
  std::vector<CaseInput> inputs = two_norm_inputs({2, 7, 5, 2052});
  inputs.push_back({{2, 1, 1, 2052}, Kind::activation, 0, 0.02});
  cases.push_back(make("bn_pair_strided_shortcut", inputs, [pair](const auto& in) {
    const auto y = relu(pair(in));
    const auto shortcut = conv2d(y, in[8], {.stride = 3});
    return pad_channels(avg_pool(y, {.size = 3, .ceil_mode = true}), 0, -2050) + shortcut;
  }));
}

// Only the first one's gradient is zero on all but an even grid of pixels, which the tail's kernel can skip.
void add_uneven_shortcuts(std::vector<OpCase>& cases) {
  const auto add = [&](const char* name, ConvGeometry geometry) {
    std::vector<CaseInput> inputs = norm_inputs({2, 9, 7, 8});
    inputs.insert(inputs.end(), 2, {{8, 1, 1, 8 / geometry.groups}, Kind::activation, 0, 0.2});
    cases.push_back(make(fmt::format("bn_add_relu_shortcut_{}", name), inputs, [geometry](const auto& in) {
      const auto y = relu(norm(in[0], in) + in[5]);
      return conv2d(y, in[6], geometry) + conv2d(y, in[7], geometry);
    }));
  };
  add("grouped", {.stride = 2, .groups = 2});
  add("uneven_stride", {.stride = {2, 3}});
  add("padded_on_one_side", {.stride = 2, .padding = {0, 0, 1, 0}});
}

void add_norm_pools(std::vector<OpCase>& cases) {
  const PoolWindow window{.size = 3, .stride = 2, .padding = 1};
  for (const int channels : {3, 18, 24}) {
    cases.push_back(
        make(fmt::format("bn_relu_max_pool_c{}", channels), two_norm_inputs({3, 13, 10, channels}),
             [window](const auto& in) { return max_pool(relu(second_norm(in[0], in)), window); }));
  }
  cases.push_back(make("bn_max_pool_two_gradients", two_norm_inputs({2, 4, 5, 2052}), [](const auto& in) {
    const auto y = max_pool(second_norm(in[0], in), {.size = 2, .stride = 3, .ceil_mode = true});
    return y * 0.5F + y;
  }));
}

// At the usual alpha the neighbours would hardly count.
void add_response_norms(std::vector<OpCase>& cases) {
  for (const int channels : {2, 37}) {
    cases.push_back(make(fmt::format("response_norm_c{}", channels), {{{2, 3, 5, channels}}},
                         [](const auto& in) { return local_response_norm(in[0], {.alpha = 0.3F}); }));
  }
}

void add_pools(std::vector<OpCase>& cases) {
  for (const int channels : {3, 18, 24}) {
    const std::vector<CaseInput> x{{{3, 13, 10, channels}}};
    const auto add = [&](const char* name, auto formula) {
      cases.push_back(make(fmt::format("{}_c{}", name, channels), x, formula));
    };
    add("max_pool", [](const auto& in) { return max_pool(in[0], {.size = 3, .stride = 2, .padding = 1}); });
    add("avg_pool_ceil", [](const auto& in) { return avg_pool(in[0], {.size = 2, .ceil_mode = true}); });
    add("global_avg_pool", [](const auto& in) { return global_avg_pool(in[0]); });
  }
  for (const Shape& shape : {Shape{3, 5, 7, 24}, Shape{2, 23, 27, 16}}) {  // Each side of a change of kernel.
    cases.push_back(make(fmt::format("global_avg_pool_{}x{}", shape[1], shape[2]), {{shape}},
                         [](const auto& in) { return global_avg_pool(in[0]); }));
  }
  const std::vector<CaseInput> x{{{2, 9, 12, 4}}};
  cases.push_back(make("max_pool_gaps", x, [](const auto& in) {
    return max_pool(in[0], {.size = 2, .stride = 3, .ceil_mode = true});
  }));
  cases.push_back(make("avg_pool_padded", x, [](const auto& in) {
    return avg_pool(in[0], {.size = 5, .stride = 3, .padding = 2});
  }));
}

void add_products(std::vector<OpCase>& cases) {
  const auto conv = [&](const char* name, const Shape& x, const Shape& filter, ConvGeometry geometry) {
    cases.push_back(make(name, {{x}, {filter, Kind::activation, 0, 0.2}},
                         [geometry](const auto& in) { return conv2d(in[0], in[1], geometry); }));
  };
  conv("conv_stem", {2, 15, 13, 3}, {8, 7, 7, 3}, {.stride = 2, .padding = 3});
  conv("conv_3x3", {3, 7, 5, 16}, {24, 3, 3, 16}, {.padding = 1});
  conv("conv_3x3_stride_2", {2, 9, 6, 18}, {5, 3, 3, 18}, {.stride = 2, .padding = 1});
  conv("conv_1x1", {3, 5, 7, 32}, {16, 1, 1, 32}, {});
  conv("conv_1x1_stride_2", {2, 8, 7, 16}, {40, 1, 1, 16}, {.stride = 2});
  conv("conv_1x3", {2, 5, 9, 1}, {6, 1, 3, 1}, {});
  conv("conv_grouped", {2, 7, 5, 24}, {36, 3, 3, 8}, {.padding = 1, .groups = 3});
  conv("conv_grouped_1x1", {2, 5, 7, 32}, {48, 1, 1, 16}, {.groups = 2});
  conv("conv_grouped_2_channels", {2, 7, 5, 2}, {6, 3, 3, 1}, {.groups = 2});  // Too few for a GPU's liking.
  conv("conv_depthwise", {2, 9, 6, 18}, {18, 5, 5, 1}, {.padding = 2, .groups = 18});
  conv("conv_depthwise_stride_2", {2, 8, 6, 24}, {24, 3, 3, 1},
       {.stride = 2, .padding = {0, 1, 0, 1}, .groups = 24});
  conv("conv_dilated", {2, 9, 7, 16}, {8, 3, 3, 16}, {.padding = 2, .dilation = 2});
  conv("conv_dilated_stem", {2, 9, 11, 3}, {8, 3, 3, 3}, {.stride = 2, .dilation = {3, 2}});
  conv("conv_7x1", {2, 9, 6, 16}, {8, 7, 1, 16}, {.stride = {1, 2}, .padding = {3, 0}});
  conv("conv_uneven_in_every_way", {2, 11, 10, 6}, {4, 3, 2, 3},
       {.stride = {2, 3}, .padding = {1, 2, 3, 0}, .groups = 2, .dilation = {3, 2}});
  cases.push_back(
      make("linear", {{{5, 37}}, {{11, 37}}}, [](const auto& in) { return linear(in[0], in[1]); }));
  cases.push_back(make("linear_flatten", {{{3, 2, 5, 8}}, {{16, 80}}},
                       [](const auto& in) { return linear(in[0], in[1]); }));

  std::vector<CaseInput> inputs = norm_inputs({3, 6, 5, 8});
  inputs.push_back({{8, 3, 3, 8}, Kind::activation, 0, 0.2});
  cases.push_back(in_fp32_only(make("blocks_sharing_weights", inputs, [](const auto& in) {
    const auto block = [&](const auto& x) { return relu(norm(conv2d(x, in[6], {.padding = 1}), in) + x); };
    return block(block(in[0]));
  })));
}

}  // namespace

std::vector<OpCase> op_cases() {
  std::vector<OpCase> cases = named_activation_cases();
  add_elementwise(cases);
  add_dropouts(cases);
  add_rearrangements(cases);
  add_routing(cases);
  add_channelwise(cases);
  add_shortcuts(cases);
  add_uneven_shortcuts(cases);
  add_norm_pools(cases);
  add_response_norms(cases);
  add_pools(cases);
  add_products(cases);
  return cases;
}

}  // namespace kiln::selftest
