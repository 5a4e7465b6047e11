#include "harness/cases.h"

namespace kiln::harness {

void convolution_cases(Cases& cases) {
  const auto conv = [&](const char* name, const Shape& x, const Shape& filter, ConvGeometry geometry) {
    cases.add(name, {{x}, {filter, Kind::activation, 0, 0.2}},
              [geometry](const auto& in) { return conv2d(in[0], in[1], geometry); });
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
}

}  // namespace kiln::harness
