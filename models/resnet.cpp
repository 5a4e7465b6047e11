// ResNet v1.5 (the stride sits on the 3x3 convolution), with timm's tensor names.
#include <array>

#include "kiln/layers.h"
#include "models/families.h"

namespace kiln::models {
namespace {

struct Block {
  bool bottleneck;
  int width;
  int stride;
  float last_gamma;

  Tensor operator()(const Scope& s, Tensor x) const {
    const Tensor y = bottleneck ? bottleneck_branch(s, x) : basic_branch(s, x);
    if (x.shape() != y.shape() || stride != 1) {
      const Scope shortcut = s / "downsample";
      x = BatchNorm{}(shortcut / 1, Conv{.channels = y.channels(), .stride = stride}(shortcut / 0, x));
    }
    return relu(y + x);
  }

  Tensor basic_branch(const Scope& s, Tensor x) const {
    x = relu(BatchNorm{}(s / "bn1", Conv{.channels = width, .kernel = 3, .stride = stride}(s / "conv1", x)));
    return BatchNorm{last_gamma}(s / "bn2", Conv{.channels = width, .kernel = 3}(s / "conv2", x));
  }

  Tensor bottleneck_branch(const Scope& s, Tensor x) const {
    x = relu(BatchNorm{}(s / "bn1", Conv{.channels = width}(s / "conv1", x)));
    x = relu(BatchNorm{}(s / "bn2", Conv{.channels = width, .kernel = 3, .stride = stride}(s / "conv2", x)));
    return BatchNorm{last_gamma}(s / "bn3", Conv{.channels = 4 * width}(s / "conv3", x));
  }
};

struct ResNet {
  std::string_view name;
  bool bottleneck;
  std::array<int, 4> depths;

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    x = relu(BatchNorm{}(s / "bn1", Conv{.channels = 64, .kernel = 7, .stride = 2}(s / "conv1", x)));
    x = max_pool(x, {.size = 3, .stride = 2, .padding = 1});
    for (int stage = 0; stage < 4; ++stage) {
      for (int index = 0; index < depths[stage]; ++index) {
        const Block block{.bottleneck = bottleneck,
                          .width = 64 << stage,
                          .stride = stage > 0 && index == 0 ? 2 : 1,
                          .last_gamma = options.zero_init_last ? 0.0F : 1.0F};
        x = block(s / ("layer" + std::to_string(stage + 1)) / index, x);
      }
    }
    return Dense{.features = options.classes, .deviation = 0.01}(s / "fc", global_avg_pool(x));
  }
};

constexpr ResNet kResNets[] = {{"resnet18", false, {2, 2, 2, 2}},
                               {"resnet34", false, {3, 4, 6, 3}},
                               {"resnet50", true, {3, 4, 6, 3}},
                               {"resnet101", true, {3, 4, 23, 3}},
                               {"resnet152", true, {3, 8, 36, 3}}};

}  // namespace

ModelFamily resnets() {
  ModelFamily family;
  for (const ResNet& net : kResNets) family.names.emplace_back(net.name);
  family.find = [](std::string_view name) -> std::optional<Model> {
    for (const ResNet& net : kResNets) {
      if (net.name == name) return Model{net};
    }
    return std::nullopt;
  };
  return family;
}

}  // namespace kiln::models
