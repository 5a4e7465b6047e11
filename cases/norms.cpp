// Layer norm, group norm and global response norm.
#include "harness/cases.h"

namespace kiln::harness {
namespace {

// x, gamma, beta and a bias.
std::vector<CaseInput> scaled_inputs(const Shape& shape, double mean = 0.5) {
  const Shape vector{shape.back()};
  return {{shape, Kind::activation, mean, 2},
          {vector, Kind::vector, 1, 0.5},
          {vector, Kind::vector},
          {vector, Kind::vector}};
}

}  // namespace

void norms_cases(Cases& cases) {
  const auto biased = [](const auto& in) { return layer_norm(add_bias(in[0], in[3]), in[1], in[2]); };
  // A row is one thread, part of a warp, three warps of four, a whole block, and twice too odd for the
  // kernel.
  for (const Shape& shape : {Shape{3, 7, 5, 8}, Shape{5, 9, 7, 40}, Shape{2, 5, 7, 520}, Shape{3, 2048},
                             Shape{3, 5, 19}, Shape{2, 2056}})
    cases.add(fmt::format("bias_layer_norm_c{}", shape.back()), scaled_inputs(shape), biased);
  cases.add("layer_norm_large_mean", scaled_inputs({3, 5, 24}, 100),
            [](const auto& in) { return layer_norm(in[0], in[1], in[2]); });
  cases.add("layer_norm_large_epsilon", scaled_inputs({3, 5, 7, 24}),
            [](const auto& in) { return layer_norm(in[0], in[1], in[2], 2); });

  for (const int groups : {1, 3, 24}) {
    cases.add(fmt::format("group_norm_silu_g{}", groups),
              scaled_inputs({2, 7, 5, 24}, groups == 3 ? 100 : 0.5),
              [groups](const auto& in) { return silu(group_norm(in[0], groups, in[1], in[2], 0.5F)); });
  }

  cases.add("global_response_norm", scaled_inputs({3, 5, 7, 19}),
            [](const auto& in) { return global_response_norm(in[0], in[1], in[2], 2); });
  cases.add("bias_gelu_global_response_norm", scaled_inputs({3, 5, 7, 40}),
            [](const auto& in) { return global_response_norm(gelu(add_bias(in[0], in[3])), in[1], in[2]); });

  // ConvNeXt V2's two products. An image is two parts, and four tiles of a product.
  std::vector<CaseInput> inputs = scaled_inputs({2, 25, 24, 16});
  inputs[0].shape.back() = 8;
  inputs.insert(inputs.end(), {{{16, 1, 1, 8}, Kind::activation, 0, 0.3},
                               {{8, 1, 1, 16}, Kind::activation, 0, 0.3},
                               {{8}, Kind::vector}});
  cases
      .add("products_around_global_response_norm", inputs,
           [](const auto& in) {
             const auto wide = gelu(add_bias(conv2d(in[0], in[4], {}), in[3]));
             return in[0] + add_bias(conv2d(global_response_norm(wide, in[1], in[2]), in[5], {}), in[6]);
           })
      .compile.own_products = Choice::always;
}

}  // namespace kiln::harness
