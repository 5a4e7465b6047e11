// The pre-activation ResNet (He et al., "Identity Mappings"), with timm's tensor names.
#include <array>

#include "models/families.h"
#include "models/parts.h"

namespace kiln::models {
namespace {

struct Block {
  int width;
  int stride;
  bool projects;
  float path_rate;

  Tensor operator()(const Parts& parts, const Scope& s, Tensor x) const {
    Tensor y = relu(BatchNorm{}(s / "norm1", x));
    if (projects) x = parts.conv(s / "downsample" / "conv", y, {.channels = 4 * width, .stride = stride});
    y = relu(BatchNorm{}(s / "norm2", parts.conv(s / "conv1", y, {.channels = width})));
    y = parts.conv(s / "conv2", y, {.channels = width, .kernel = 3, .stride = stride});
    // No BN ends the branch, so it is the convolution that starts at zero.
    Conv last{.channels = 4 * width};
    if (parts.options().is_on("zero_init_last")) last.deviation = 0;
    return drop_path(parts.conv(s / "conv3", relu(BatchNorm{}(s / "norm3", y)), last), path_rate) + x;
  }
};

struct ResNetV2 {
  std::array<int, 4> depths;

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    const Parts parts(options);
    x = parts.conv(s / "stem" / "conv", x, {.channels = 64, .kernel = 7, .stride = 2});
    x = max_pool(x, {.size = 3, .stride = 2, .padding = 1});
    const int last = depths[0] + depths[1] + depths[2] + depths[3] - 1;
    for (int stage = 0, count = 0; stage < 4; ++stage) {
      for (int index = 0; index < depths[stage]; ++index, ++count) {
        const Block block{.width = 64 << stage,
                          .stride = stage > 0 && index == 0 ? 2 : 1,
                          .projects = index == 0,
                          .path_rate = parts.path_rate(1.0 * count / last)};
        x = block(parts, s / "stages" / stage / "blocks" / index, x);
      }
    }
    x = relu(BatchNorm{}(s / "norm", x));
    return parts.pooled_classifier(s / "head" / "fc", x, {.deviation = 0.01, .as_filter = true});
  }
};

}  // namespace

ModelFamily resnets_v2() {
  return family_of({{.forward = ResNetV2{{3, 4, 6, 3}},
                     .head = "head.fc",
                     .name = "resnetv2_50",
                     .options = residual_options(),
                     .is_in_timm = true},
                    {.forward = ResNetV2{{3, 4, 23, 3}},
                     .head = "head.fc",
                     .name = "resnetv2_101",
                     .options = residual_options(),
                     .is_in_timm = true}});
}

}  // namespace kiln::models
