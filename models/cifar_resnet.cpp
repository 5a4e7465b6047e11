// The small-image ResNets of He et al.: 6n + 2 layers, and shortcuts without parameters.
#include "models/cifar.h"
#include "models/families.h"

namespace kiln::models {
namespace {

Tensor plain_conv(const Parts& parts, const Scope& s, Tensor x, int channels, int stride) {
  return parts.conv(s, x, {.channels = channels, .kernel = 3, .stride = stride});
}

struct CifarResNet {
  int blocks;
  decltype(&plain_conv) conv;

  Tensor block(const Parts& parts, const Scope& s, Tensor x, int width, int stride) const {
    Tensor y = relu(BatchNorm{}(s / "bn1", conv(parts, s / "conv1", x, width, stride)));
    y = BatchNorm{}(s / "bn2", conv(parts, s / "conv2", y, width, 1));
    if (stride == 1) return relu(y + x);
    (s / "downsample").enter();
    return relu(y + pad_channels(avg_pool(x, {.size = stride, .ceil_mode = true}), width / 4, width / 4));
  }

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    const Parts parts(options, FanInit::he_in);
    x = relu(BatchNorm{}(s / "bn1", conv(parts, s / "conv1", x, 16, 1)));
    for (int stage = 0; stage < 3; ++stage) {
      for (int index = 0; index < blocks; ++index)
        x = block(parts, s / numbered("layer", stage + 1) / index, x, 16 << stage,
                  stage > 0 && index == 0 ? 2 : 1);
    }
    return parts.pooled_classifier(s / "fc", x, {});
  }
};

std::optional<Model> find(std::string_view name) {
  if (const std::optional<int> depth = number_after("cifar_resnet", name))
    return cifar_model(CifarResNet{blocks_per_stage(name, *depth, 2), plain_conv});
  return std::nullopt;
}

}  // namespace

ModelFamily cifar_resnets() {
  ModelFamily family{.find = find};
  for (const int depth : {8, 20, 32, 44, 56, 110}) family.names.push_back(numbered("cifar_resnet", depth));
  return family;
}

}  // namespace kiln::models
