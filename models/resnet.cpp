// ResNet v1.5, with timm's tensor names. Its variants are c, d and s (He et al., "Bag of Tricks"), Wide
// ResNet (Zagoruyko and Komodakis), ResNeXt (Xie et al.) and SE-ResNet (Hu et al.).
#include <array>

#include "models/families.h"
#include "models/parts.h"

namespace kiln::models {
namespace {

struct Variant {
  int stem_width = 0;  ///< Of a stem of three 3x3 convolutions; 0 for the one 7x7.
  bool pooled_shortcut = false;
  int groups = 1;
  int group_width = 64;  ///< In the first stage.
  bool excites = false;
};

struct ResNet {
  bool bottleneck;
  std::array<int, 4> depths;
  Variant variant = {};
  Dense head = {.deviation = 0.01};

  Tensor stem(const Parts& parts, const Scope& s, Tensor x) const {
    const int width = variant.stem_width;
    if (width == 0) return parts.conv(s, x, {.channels = 64, .kernel = 7, .stride = 2});
    x = relu(BatchNorm{}(s / 1, parts.conv(s / 0, x, {.channels = width, .kernel = 3, .stride = 2})));
    x = relu(BatchNorm{}(s / 4, parts.conv(s / 3, x, {.channels = width, .kernel = 3})));
    return parts.conv(s / 6, x, {.channels = 2 * width, .kernel = 3});
  }

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    const Parts parts(options);
    x = relu(BatchNorm{}(s / "bn1", stem(parts, s / "conv1", x)));
    x = max_pool(x, {.size = 3, .stride = 2, .padding = 1});
    const int last = depths[0] + depths[1] + depths[2] + depths[3] - 1;
    for (int stage = 0, count = 0; stage < 4; ++stage) {
      for (int index = 0; index < depths[stage]; ++index, ++count) {
        const ResidualBlock block{.bottleneck = bottleneck,
                                  .width = 64 << stage,
                                  .stride = stage > 0 && index == 0 ? 2 : 1,
                                  .last_gamma = parts.last_gamma(),
                                  .pooled_shortcut = variant.pooled_shortcut,
                                  .path_rate = parts.path_rate(1.0 * count / last),
                                  .inner_width = variant.groups * variant.group_width << stage,
                                  .groups = variant.groups,
                                  .excites = variant.excites};
        x = block(parts, s / numbered("layer", stage + 1) / index, x);
      }
    }
    return parts.pooled_classifier(s / "fc", x, head);
  }
};

}  // namespace

ModelFamily resnets() {
  const std::pair<std::string, ResNet> depths[] = {{"resnet18", {false, {2, 2, 2, 2}}},
                                                   {"resnet34", {false, {3, 4, 6, 3}}},
                                                   {"resnet50", {true, {3, 4, 6, 3}}},
                                                   {"resnet101", {true, {3, 4, 23, 3}}},
                                                   {"resnet152", {true, {3, 8, 36, 3}}}};
  std::vector<Model> members;
  for (const auto& depth : depths) {
    const auto add = [&](const char* suffix, Variant variant) {
      ResNet net = depth.second;
      net.variant = variant;
      members.push_back(
          {.forward = net, .name = depth.first + suffix, .options = residual_options(), .is_in_timm = true});
    };
    // timm has c and s with bottlenecks only.
    add("", {});
    if (depth.second.bottleneck) add("c", {.stem_width = 32});
    add("d", {.stem_width = 32, .pooled_shortcut = true});
    if (depth.second.bottleneck) add("s", {.stem_width = 64});
  }
  const auto add_wider = [&](const char* name, int third_depth, Variant variant) {
    members.push_back(
        {.forward = ResNet{true, {3, 4, third_depth, 3}, variant, {.init = FanInit::uniform_in}},
         .name = name,
         .options = residual_options(FanInit::he_out),
         .usual_input = {data::Interpolation::bicubic},
         .is_in_timm = true});
  };
  add_wider("wide_resnet50_2", 6, {.group_width = 128});
  add_wider("wide_resnet101_2", 23, {.group_width = 128});
  add_wider("resnext50_32x4d", 6, {.groups = 32, .group_width = 4});
  add_wider("resnext101_32x4d", 23, {.groups = 32, .group_width = 4});
  add_wider("resnext101_32x8d", 23, {.groups = 32, .group_width = 8});
  add_wider("resnext101_64x4d", 23, {.groups = 64, .group_width = 4});
  add_wider("seresnet50", 6, {.excites = true});
  add_wider("seresnext50_32x4d", 6, {.groups = 32, .group_width = 4, .excites = true});

  ModelFamily family = family_of(std::move(members));
  // As the backbone recipe's original script names them.
  family.aliases = {{"resnet50v1_b", "resnet50"},    {"resnet50v1_c", "resnet50c"},
                    {"resnet50v1_d", "resnet50d"},   {"resnet101v1_b", "resnet101"},
                    {"resnet101v1_c", "resnet101c"}, {"resnet101v1_d", "resnet101d"}};
  return family;
}

}  // namespace kiln::models
