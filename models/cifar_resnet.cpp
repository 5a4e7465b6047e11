// The small-image ResNets of He et al.: 6n + 2 layers, and shortcuts without parameters.
#include <charconv>

#include "kiln/error.h"
#include "kiln/layers.h"
#include "models/families.h"

namespace kiln::models {
namespace {

constexpr int kMaxDepth = 1202;

Tensor block(const Scope& s, Tensor x, int width, int stride) {
  Tensor y =
      relu(BatchNorm{}(s / "bn1", Conv{.channels = width, .kernel = 3, .stride = stride}(s / "conv1", x)));
  y = BatchNorm{}(s / "bn2", Conv{.channels = width, .kernel = 3}(s / "conv2", y));
  if (stride != 1) x = pad_channels(avg_pool(x, {.size = stride, .ceil_mode = true}), width / 4, width / 4);
  return relu(y + x);
}

struct CifarResNet {
  int blocks_per_stage;

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    x = relu(BatchNorm{}(s / "bn1", Conv{.channels = 16, .kernel = 3}(s / "conv1", x)));
    for (int stage = 0; stage < 3; ++stage) {
      for (int index = 0; index < blocks_per_stage; ++index) {
        x = block(s / ("layer" + std::to_string(stage + 1)) / index, x, 16 << stage,
                  stage > 0 && index == 0 ? 2 : 1);
      }
    }
    return Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
  }
};

std::optional<Model> find(std::string_view name) {
  constexpr std::string_view kPrefix = "cifar_resnet";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int depth = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + kPrefix.size(), end, depth).ptr != end) return std::nullopt;
  if (depth < 8 || depth > kMaxDepth || depth % 6 != 2) {
    throw Error("there is no " + std::string(name) + ": the depth must be 6n + 2, from 8 to " +
                std::to_string(kMaxDepth));
  }
  return Model{.forward = CifarResNet{(depth - 2) / 6}, .default_classes = 10, .default_image_size = 32};
}

}  // namespace

ModelFamily cifar_resnets() {
  ModelFamily family{.find = find};
  for (const int depth : {8, 20, 32, 44, 56, 110})
    family.names.push_back("cifar_resnet" + std::to_string(depth));
  return family;
}

}  // namespace kiln::models
