#include "harness/cases.h"

namespace kiln::harness {
namespace {

void add_slices(Cases& cases) {
  const auto add = [&](const char* name, const Shape& shape, int axis, int begin, int end) {
    cases.add(name, {{shape}}, [=](const auto& in) { return slice(in[0], axis, begin, end); });
  };
  add("slice_channels", {3, 7, 5, 40}, 3, 8, 24);
  add("slice_odd_channels", {3, 7, 5, 13}, -1, 2, -4);
  add("slice_rows", {3, 7, 5, 6}, 1, -3, 7);
  add("slice_batch", {5, 37, 41, 7}, 0, 1, 4);
}

void add_concatenations(Cases& cases) {
  const auto add = [&](const char* name, const Shape& shape, int axis, const std::vector<int>& extents) {
    std::vector<CaseInput> parts(extents.size(), {shape});
    for (size_t i = 0; i < parts.size(); ++i) parts[i].shape[axis] = extents[i];
    cases.add(name, parts, [=](const auto& in) { return concat(in, axis); });
  };
  add("concat_channels", {3, 7, 5, 0}, 3, {16, 8, 40});
  add("concat_odd_channels", {3, 7, 5, 0}, 3, {4, 1, 13});
  add("concat_batches", {0, 37, 41, 7}, 0, {3, 2});
  add("concat_19_parts", {3, 0, 6}, 1, std::vector(19, 2));
  cases.add("concat_with_itself", {{{3, 5, 7}}}, [](const auto& in) {
    return concat(std::vector{in[0], in[0] * 2, in[0]}, -2);
  });
}

void add_permutations(Cases& cases) {
  const auto add = [&](const char* name, const Shape& shape, const std::vector<int>& axes) {
    cases.add(name, {{shape}}, [=](const auto& in) { return permute(in[0], axes); });
  };
  add("permute_to_nchw", {3, 7, 5, 13}, {0, 3, 1, 2});
  add("permute_space_to_depth", {3, 5, 2, 7, 2, 24}, {0, 1, 3, 2, 4, 5});
  add("permute_odd_channels", {3, 7, 5, 13}, {2, 1, 0, -1});
  add("permute_reversed", {3, 7, 2, 5, 4, 11}, {5, 4, 3, 2, 1, 0});
  add("permute_ones_alone", {3, 1, 5, 1}, {1, 0, 3, 2});
}

}  // namespace

void rearrange_cases(Cases& cases) {
  cases.add("pad_channels", {{{2, 5, 3, 16}}}, [](const auto& in) { return pad_channels(in[0], 8, 16); });
  cases.add("pad_channels_odd", {{{3, 7, 11, 13}}},
            [](const auto& in) { return pad_channels(in[0], 3, -2); });
  cases.add("reshape", {{{3, 10, 7}}}, [](const auto& in) { return reshape(in[0], {6, 35}); });
  cases.add("transpose", {{{3, 2, 37, 70}}}, [](const auto& in) { return transpose(in[0]); });
  cases.add("reshapes_around_products", {{{3, 40}}, {{6, 5}}}, [](const auto& in) {
    return reshape(linear(reshape(transpose(reshape(in[0], {3, 5, 8})), {24, 5}), in[1]), {3, 48});
  });
  for (const int channels : {3, 18, 24}) {
    cases.add(fmt::format("upsample_add_relu_c{}", channels),
              {{{2, 3, 5, channels}}, {{2, 12, 20, channels}}},
              [](const auto& in) { return relu(in[1] + upsample_nearest(in[0], 4)); });
  }
  cases.add("upsample", {{{3, 5, 2, 4}}}, [](const auto& in) { return upsample_nearest(in[0], 3); });
  add_slices(cases);
  add_concatenations(cases);
  add_permutations(cases);
}

}  // namespace kiln::harness
